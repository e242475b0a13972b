"""A frozen group of settings that checks itself."""

import dataclasses
import math
import numbers
import typing
from collections.abc import Mapping
from typing import Any, ClassVar, Literal, Self

from context_jax.utils.errors import InputError


def within(default: Any, low: float, high: float = math.inf) -> Any:
    """A field whose value, or each of whose values, lies in [low, high]."""
    return dataclasses.field(default=default, metadata={"range": (low, high)})


@dataclasses.dataclass(frozen=True)
class Section:
    """A group of settings that checks its types and ranges when it is made."""

    prefix: ClassVar[str] = ""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value, kind = getattr(self, field.name), field.type
            values: tuple = (value,)
            if type(None) in typing.get_args(kind):
                values, kind = values * (value is not None), typing.get_args(kind)[0]
            if typing.get_origin(kind) is tuple:
                self.require(isinstance(value, tuple | list), field.name, "a list")
                values, kind = tuple(value), typing.get_args(kind)[0]
                object.__setattr__(self, field.name, values)  # JSON gives lists.
            for item in values:
                self._check(field, kind, item)
        self.validate()

    def _check(self, field: dataclasses.Field, kind: Any, value: Any) -> None:
        if typing.get_origin(kind) is Literal:
            choices = typing.get_args(kind)
            self.require(value in choices, field.name, f"one of {', '.join(map(repr, choices))}")
        elif kind in (int, float):
            low, high = field.metadata.get("range", (0, math.inf))
            span = f"of at least {low}" if high == math.inf else f"from {low} to {high}"
            is_number = isinstance(value, numbers.Integral if kind is int else numbers.Real)
            fits = is_number and math.isfinite(value) and low <= value <= high
            noun = "a whole number" if kind is int else "a number"
            self.require(fits, field.name, f"{noun} {span}")
        else:
            noun = {bool: "true or false", str: "text", str | type: "text"}.get(kind, kind.__name__)
            self.require(isinstance(value, kind), field.name, noun)

    def validate(self) -> None:
        """Checks what involves more than a type and a range."""

    def require(self, holds: object, name: str, expected: str) -> None:
        if not holds:
            found = getattr(self, name)
            raise InputError(f"{self.prefix}{name} must be {expected}, not {found!r}.")

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Self:
        kinds: dict[str, Any] = {field.name: field.type for field in dataclasses.fields(cls)}
        if unknown := sorted(values.keys() - kinds.keys()):
            raise InputError(f"There is no setting {cls.prefix}{unknown[0]}.")
        nested = {
            name: kinds[name].from_dict(value)
            for name, value in values.items()
            if isinstance(value, Mapping) and hasattr(kinds[name], "from_dict")
        }
        return cls(**{**values, **nested})
