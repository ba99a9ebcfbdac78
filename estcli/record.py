"""Classes that only hold fields, where a named tuple won't do."""

from dataclasses import dataclass, field
from typing import TypeVar, dataclass_transform

T = TypeVar("T")


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(field,))
def record(cls: type[T]) -> type[T]:
    """A dataclass that is compared by identity, and frozen for the type checker alone.

    Each generated method is compiled at start-up, and a frozen `__init__` is several times slower.
    """
    return dataclass(eq=False, repr=False)(cls)
