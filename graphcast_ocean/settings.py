"""What all settings classes share: strict keys, readable refusals, and paths relative to their file."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

import pydantic

from graphcast_ocean.errors import UserError, nearest_names


class Settings(pydantic.BaseModel):
    """A frozen table of settings. `None` means "choose for the data at hand"."""

    model_config = pydantic.ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, table: Any) -> Any:
        for key in table if isinstance(table, Mapping) else ():
            if key not in cls.model_fields:
                raise ValueError(f'unknown key "{key}". Nearest: {nearest_names(key, cls.model_fields)}')
        return table

    @classmethod
    def parse(cls, table: Mapping[str, Any], folder: Path | None = None) -> Self:
        """Settings from plain values, with relative paths taken from `folder`."""
        try:
            return cls.model_validate(table, context=folder)
        except pydantic.ValidationError as error:
            raise UserError("\n".join(_describe(problem) for problem in error.errors()[:4])) from None

    def replace(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)

    def with_defaults(self, **defaults: Any) -> Self:
        """A copy in which each setting that was left open takes the given value."""
        return self.replace(**{key: value for key, value in defaults.items() if getattr(self, key) is None})

    def flattened(self) -> dict[str, Any]:
        """Every setting by its dotted name."""
        flat: dict[str, Any] = {}
        for key, plain in self.model_dump(mode="json").items():
            if isinstance(value := getattr(self, key), Settings):
                flat |= {f"{key}.{inner}": item for inner, item in value.flattened().items()}
            else:
                flat[key] = plain
        return flat


def _describe(problem: Mapping[str, Any]) -> str:
    place = ".".join(str(part) for part in problem["loc"])
    message = problem["msg"].removeprefix("Value error, ")
    if problem["type"] not in ("missing", "value_error"):
        message += f", not {problem['input']!r}"
    return f"{place}: {message}." if place else f"{message}."


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    except ValueError as error:
        raise UserError(f"{path} is not valid TOML in UTF-8: {error}.") from None


def is_url(location: str) -> bool:
    return "://" in location


def _locate(value: Any, info: pydantic.ValidationInfo) -> Any:
    if not isinstance(value, str | Path) or is_url(str(value)):
        return value
    return str(Path(info.context or ".", Path(value).expanduser()).resolve())


def as_list(value: Any) -> Any:
    """Lets a single value stand for a list of one."""
    return value if isinstance(value, list | tuple) else [value]


Location = Annotated[str, pydantic.BeforeValidator(_locate)]
Names = Annotated[tuple[str, ...], pydantic.BeforeValidator(as_list)]
