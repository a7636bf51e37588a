from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from graphcast_ocean.cli.options import Overrides
from graphcast_ocean.errors import UserError


def study(
    file: Annotated[Path, Argument(help="A study's TOML file.")],
    out: Annotated[Path, Option(metavar="DIR", help="The folder for its runs, tables and figure.")],
    overrides: Overrides = None,
    only: Annotated[
        list[str] | None, Option(metavar="CHOICE", help="Train just this choice and the base; may be repeated.")
    ] = None,
    jobs: Annotated[int, Option(min=1, help="Runs at a time, each on its own share of the cores or GPUs.")] = 1,
) -> None:
    """Train variants of an experiment with several seeds, and compare them. The same command again resumes."""
    from graphcast_ocean.workflows import study as studies

    effects = studies.study(file, out, overrides or (), only=only or (), jobs=jobs)
    print((out / "effects.md").read_text(encoding="utf-8"), f"Wrote {out / 'effects.png'}", sep="\n")
    if failed := int(effects.failed.sum()):
        raise UserError(f"{failed} of the runs failed; see above. The same command tries them again.")
