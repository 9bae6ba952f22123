"""Typed settings read from TOML, with errors of one line that name the key."""

import os
import tomllib
from collections.abc import Iterable, Mapping
from functools import cache
from numbers import Integral
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar, get_args, get_origin

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

from solvers.errors import InputError

LARGEST = 1e60


def _not_huge(number: float) -> float:
    if abs(number) > LARGEST:
        raise ValueError(f"the size of {number:g} is above the limit, 1e60")
    return number


def _not_tiny(number: float) -> float:
    if number < 1e-60:
        raise ValueError(f"{number:g} is below the limit, 1e-60")
    return number


def _as_whole(number: Any) -> Any:
    """As in `samples = 1e4`, or from NumPy."""
    if isinstance(number, float) and abs(number) <= 2**53 and number.is_integer():
        return int(number)
    return int(number) if isinstance(number, Integral) and type(number) is not bool else number


def lowered(name: Any) -> Any:
    return name.lower() if isinstance(name, str) else name


# Products and quotients of a few such numbers stay within the range of float64.
Finite = Annotated[float, Field(strict=True, allow_inf_nan=False)]
Number = Annotated[Finite, AfterValidator(_not_huge)]
Positive = Annotated[Finite, Field(gt=0), AfterValidator(_not_huge), AfterValidator(_not_tiny)]
Whole = Annotated[int, Field(strict=True), BeforeValidator(_as_whole)]
Count = Annotated[Whole, Field(ge=1, le=10**12)]


def _ordered(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] > bounds[1]:
        raise ValueError("a range is written [low, high]")
    return bounds


Bound = TypeVar("Bound")
Range = Annotated[tuple[Bound, Bound], AfterValidator(_ordered)]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _in_any_case(cls, table: Any) -> Any:
        """For values that are one of a few words."""
        if not isinstance(table, dict):
            return table
        return table | {key: lowered(table[key]) for key in _choices(cls) if key in table}

    @classmethod
    def parse(cls, table: Any, source: str) -> Self:
        try:
            return cls.model_validate(table)
        except ValidationError as error:
            # A list with a bad item also shows up as too short, and a misspelt key as missing.
            faults = [f for f in error.errors() if f["type"] != "too_short" or not f["input"]]
            faults = faults or error.errors()
            faults.sort(key=lambda fault: fault["type"] != "extra_forbidden")
            raise InputError(f"{source}: " + "; ".join(map(_describe, faults[:3]))) from None


@cache
def _choices(kind: type[Settings]) -> list[str]:
    def is_choice(annotation: Any) -> bool:
        return get_origin(annotation) is Literal or any(map(is_choice, get_args(annotation)))

    return [key for key, field in kind.model_fields.items() if is_choice(field.annotation)]


def _describe(fault: Any) -> str:
    # Tags of unions, written <so>, are no keys of the user's.
    key = ".".join(str(part) for part in fault["loc"] if not str(part).startswith("<"))
    if fault["type"] == "extra_forbidden":
        return f"unknown key {key!r}"
    if fault["type"] == "missing":
        return f"missing key {key!r}"
    if fault["type"] == "value_error":
        return f"{key}: {fault['ctx']['error']}".removeprefix(": ")
    message = fault["msg"].removeprefix("Input ")
    given = "" if isinstance(fault["input"], dict) else f" (got {fault['input']!r:.60})"
    return f"{key} {message[0].lower()}{message[1:]}{given}"


def relative_to(folder: Path, path: str | os.PathLike[str]) -> Path:
    """With ~ for a home folder. `Path.expanduser` would raise for a user that does not exist."""
    return folder / os.path.expanduser(path)  # noqa: PTH111


def preset_or_path(name: str, presets: Mapping[str, Path]) -> Path:
    """A preset's name may be in any letter case, unless a file has that very name."""
    path = Path(name)
    return presets.get(name) or (path if path.exists() else presets.get(name.lower(), path))


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except (UnicodeDecodeError, tomllib.TOMLDecodeError) as error:
        raise InputError(f"{path} is not valid UTF-8 TOML: {error}") from None


def apply_overrides(table: dict[str, Any], overrides: Iterable[str]) -> None:
    """Apply each `dotted.key=value`. A value is TOML, or else a bare word."""
    for override in overrides:
        key, equals, text = (part.strip() for part in override.partition("="))
        if not (key and equals):
            raise InputError(f"an override is written key=value, not {override!r}")
        try:
            value = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            value = text
        *parents, last = key.split(".")
        node: Any = table
        try:
            for part in parents:
                node = node[int(part)] if isinstance(node, list) else node.setdefault(part, {})
            node[int(last) if isinstance(node, list) else last] = value
        except (AttributeError, IndexError, TypeError, ValueError):
            raise InputError(f"cannot set {key!r}: there is no such table or list item") from None
