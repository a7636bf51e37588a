from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def mesh(
    recipe: Annotated[Path, Argument(help="A mesh recipe's TOML file.")],
    out: Annotated[Path, Option(help="The mesh to write.")],
) -> None:
    """Generate a mesh."""
    from graphcast_ocean.workflows.meshing import make_mesh

    print(f"Wrote {out}: {len(make_mesh(recipe, out)):,} nodes")
