"""The JSON Schema of a spec, for editors."""

from __future__ import annotations

from typing import Any

from estcli.spec.laws import DEFINITIONS
from estcli.spec.reader import SPEC


def json_schema() -> dict[str, Any]:
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "estcli spec",
        **SPEC.schema,
        "$defs": {name: kind.schema for name, kind in DEFINITIONS.items()},
    }
