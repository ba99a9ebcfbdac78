"""Estimation and detection from a YAML spec: the right number with its error, or why there is none.

    import estcli

    fit = estcli.ml("life.yaml", data=frame, level=0.9)
    fit.estimates["shape"].interval

The functions, and NumPy with them, are imported when one is first used.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from estcli.errors import Failure, Invalid, NoAnswer, NotConverged

__all__ = [
    "Failure",
    "Invalid",
    "NoAnswer",
    "NotConverged",
    "crlb",
    "derive",
    "lmmse",
    "lrt",
    "map",
    "ml",
    "mmse",
    "risk",
    "simulate",
]

if TYPE_CHECKING:
    from estcli.api.functions import crlb, derive, lmmse, lrt, map, ml, mmse, risk, simulate
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'estcli' has no attribute {name!r}")
        from estcli.api import functions

        return getattr(functions, name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
