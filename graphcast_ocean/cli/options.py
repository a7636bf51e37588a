"""Options that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from graphcast_ocean.errors import UserError

if TYPE_CHECKING:
    from graphcast_ocean.data.sources import DataSettings, ForcingSource

ExperimentFile = Annotated[Path, Argument(help="An experiment's TOML file.")]
Overrides = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a setting, as in training.steps=100.")
]
DataPaths = Annotated[
    list[str] | None,
    Option(metavar="PATH", help="A file, store, folder, quoted glob or URL; may be repeated."),
]
SourcesFile = Annotated[
    Path | None, Option(metavar="FILE", help="In place of a path: a TOML file with a [data] table.")
]
Parent = Annotated[str | None, Option(metavar="PATH", help="The data that supplies a regional model's boundary.")]
TrustCode = Annotated[bool, Option("--trust-code", help="Import the network that a run names, if it is not ours.")]


def data_settings(paths: list[str] | None, sources: Path | None) -> "DataSettings":
    from graphcast_ocean.data.sources import DataSettings

    if bool(paths) == bool(sources):
        raise UserError("Give the data either by its path or as --sources FILE.toml.")
    return DataSettings.read(sources) if sources else DataSettings.parse({"path": paths})


def forcing_settings(paths: list[str] | None, sources: Path | None) -> "ForcingSource | list[str] | None":
    """The `[forcing]` table of the sources file, with `paths` in place of its own; None if there is neither."""
    from graphcast_ocean.data.sources import ForcingSource
    from graphcast_ocean.settings import read_toml

    table = read_toml(sources).get("forcing") if sources else None
    if sources is None or table is None:
        return paths
    # Paths on the command line are relative to the working folder, and those in the file to the file.
    given = {"path": ForcingSource.parse({"path": paths}).path} if paths else {}
    return ForcingSource.parse((table if isinstance(table, dict) else {"path": table}) | given, sources.parent)
