"""Settings that say where data is and how to read it."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeInt, model_validator

from graphcast_ocean.data.timeline import Step
from graphcast_ocean.settings import Location, Names, Settings, as_list, read_toml

StepText = Annotated[str, AfterValidator(lambda text: str(Step.parse(text)))]
Regridding = Literal["conservative", "linear", "nearest"]


class Source(Settings):
    path: Annotated[tuple[Location, ...], BeforeValidator(as_list), Field(min_length=1)]
    """A file, store, folder, glob or URL, or a list of them."""
    rename: dict[str, str] = {}  # noqa: RUF012
    """From the names in the files to the names used everywhere else."""
    variables: Names | None = None
    """Take only these from the source. Default: all."""
    scale: dict[str, float] = {}  # noqa: RUF012
    """For each variable, which is read as value × scale + offset."""
    offset: dict[str, float] = {}  # noqa: RUF012
    """As for `scale`."""
    units: dict[str, str] = {}  # noqa: RUF012
    """The units of a variable after scale and offset."""
    mask: str | dict[str, str] | Literal[False] | None = None
    """A variable that is above 0.5 where values count, a table of one for each variable, or `false`. Default: a sea
    mask, if the source has one."""
    drop_duplicates: bool = False
    """Where a file repeats a time or another coordinate, take the first instead of refusing it."""
    time_units: str | None = None
    """Supplies or corrects the units of the time axis."""
    calendar: str | None = None
    """Supplies or corrects its calendar."""
    regrid: Regridding | None = None
    """How to bring the source to the grid of the first source or of the model."""
    aggregate: Literal["mean", "sum", "sample"] | None = None
    """How to bring finer frames to the step. Accumulations are always summed."""
    anonymous: bool | None = None
    """Whether to reach a bucket without credentials. Default: tried first."""
    endpoint: str | None = None
    """Another server than Amazon's or Google's."""
    cache: Location | None = None
    """A folder that keeps whatever has been downloaded."""

    @property
    def conversions(self) -> dict[str, Any]:
        """The settings that change names or values as files are read."""
        keys = {"rename", "variables", "scale", "offset", "units", "mask"}
        return self.model_dump(mode="json", include=keys, exclude_defaults=True)

    @property
    def time_attrs(self) -> dict[str, str]:
        return {key: text for key, text in (("units", self.time_units), ("calendar", self.calendar)) if text}


def _as_source(value: Any) -> Any:
    return value if isinstance(value, dict | Source) else {"path": value}


AnySource = Annotated[Source, BeforeValidator(_as_source)]


class ForcingSource(Source):
    """Where a forecast's forcing comes from, if not from the data that holds its initial state."""

    lead_offset: int | None = None
    """For forcing that is itself a forecast: lead k is valid k + lead_offset steps after that forecast's date."""
    hold_last: NonNegativeInt = 0
    """For how many further steps its last lead may stand in."""


class Region(Settings):
    lat: tuple[float, float]
    """`[south, north]`."""
    lon: tuple[float, float]
    """`[west, east]`: `[-10, 40]` and `[170, -170]` both work."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not -90 <= self.lat[0] < self.lat[1] <= 90:
            raise ValueError("lat must be [south, north], within ±90")
        return self


class DataSettings(Source):
    """The first source, which sets the grid and the step, and any others."""

    sources: tuple[AnySource, ...] = ()
    """Further sources, each a path or a table."""
    region: Region | None = None
    """Read only this box. Default: all."""
    resolution: Annotated[float, Field(gt=0, le=45)] | None = None
    """Coarsen to cells of this many degrees."""
    step: StepText | None = None
    """With `aggregate`, the step to aggregate to."""
    parent: AnySource | None = None
    """The source of a regional model's rim: a path or a table."""

    @model_validator(mode="before")
    @classmethod
    def _first_source_may_be_listed(cls, table: Any) -> Any:
        """`[[data.sources]]` alone, or a list of tables as `path`, means the same as `[data]` and the rest."""
        if not isinstance(table, dict):
            return table
        if any(isinstance(entry, dict) for entry in as_list(table.get("path"))):
            rest = {key: value for key, value in table.items() if key != "path"}
            table = rest | {"sources": [*as_list(table["path"]), *table.get("sources", ())]}
        if "path" not in table and isinstance(table.get("sources"), list) and table["sources"]:
            first, *others = table["sources"]
            return dict(_as_source(first)) | table | {"sources": others}
        return table

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.step and not self.aggregate:
            raise ValueError("step needs aggregate. For a model that skips frames, set task.step")
        return self

    @classmethod
    def read(cls, path: Path) -> Self:
        """From the `[data]` table of a file, such as an experiment."""
        tables = read_toml(path)
        return cls.parse(tables.get("data", tables), path.parent)
