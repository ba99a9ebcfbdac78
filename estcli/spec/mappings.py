"""A spec that is given as Python's values, written as YAML so that one reader checks every spec."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import yaml

from estcli.errors import Invalid
from estcli.spec import limits

_Dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
ONE_LINE = 2**30  # a width at which no formula is folded


def yaml_of(spec: Mapping[str, Any]) -> str:
    options: dict[str, Any] = {"default_flow_style": None, "sort_keys": False, "allow_unicode": True, "width": ONE_LINE}
    return str(yaml.dump(_plain(spec, 0), Dumper=_Dumper, **options))


def _plain(value: Any, depth: int) -> Any:
    if depth > limits.NESTING:
        raise Invalid(f"Lists and mappings are nested deeper than the limit of {limits.NESTING}.")
    if hasattr(value, "columns"):
        raise Invalid("A data frame goes beside the spec, as `data=frame`, and not in it.")
    if hasattr(value, "__array__"):
        value = np.asarray(value).tolist()
    if isinstance(value, Mapping):
        return {_plain(key, depth + 1): _plain(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [_plain(item, depth + 1) for item in value]
    if value is None or type(value) in (bool, int) or (type(value) is float and math.isfinite(value)):
        return value
    return os.fspath(value) if isinstance(value, os.PathLike) else str(value)  # inf, 1+2j, a date or a fraction
