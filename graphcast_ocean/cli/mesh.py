from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from graphcast_ocean.cli.options import DataPaths, SourcesFile, data_settings


def mesh(
    recipe: Annotated[Path, Argument(help="A recipe's or an experiment's TOML file, or a UGRID or .msh mesh.")],
    out: Annotated[list[Path], Option(help="The mesh to write: .nc, .msh or .gpkg; may be repeated.")],
    plot: Annotated[Path | None, Option(help="A map to draw, such as map.png.")] = None,
    data: DataPaths = None,
    sources: SourcesFile = None,
    overrides: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a setting, as in mesh.size=60.")
    ] = None,
) -> None:
    """Generate or convert a mesh. With --data, for that data's wet points."""
    from graphcast_ocean.workflows.meshing import make_mesh

    made = make_mesh(recipe, [*out], plot, data_settings(data, sources) if data or sources else None, overrides or ())
    written = ", ".join(str(path) for path in (*out, plot) if path)
    print(f"Wrote {written}: {len(made):,} nodes, {len(made.faces):,} triangles, {len(made.edges):,} edges")
