from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from graphcast_ocean.cli.options import DataPaths, Parent, SourcesFile, TrustCode, data_settings, forcing_settings
from graphcast_ocean.errors import UserError


def forecast(
    run: Annotated[str, Argument(help="A run folder, on disk or on gs://.")],
    out: Annotated[Path, Option(help="The forecast to write: .zarr or .nc.")],
    data: DataPaths = None,
    sources: SourcesFile = None,
    start: Annotated[
        list[str] | None,
        Option(metavar="TIME", help="The last input frame; may be repeated.  [default: latest]"),
    ] = None,
    steps: Annotated[int | None, Option(min=1, help="How many steps to forecast.")] = None,
    format: Annotated[
        Literal["native", "oceanbench", "weatherbench"],
        Option(help="The layout to write. oceanbench defaults to its 10 days from the Wednesdays of 2024."),
    ] = "native",
    forcing: Annotated[
        list[str] | None,
        Option(metavar="PATH", help="The forcing, if not in the data: a series, or forecasts by start and lead."),
    ] = None,
    lead_offset: Annotated[
        int | None, Option(metavar="N", help="Lead k of the forcing is valid k + N steps after its forecast's date.")
    ] = None,
    hold_last: Annotated[
        int | None, Option(min=0, metavar="N", help="Let the forcing's last lead stand in for N further steps.")
    ] = None,
    parent: Parent = None,
    hold_boundary: Annotated[bool, Option("--hold-boundary", help="Keep a regional model's rim as it starts.")] = False,
    check_sizes: Annotated[bool, Option(help="Refuse fields far larger or smaller than in training.")] = True,
    members: Annotated[int | None, Option(min=1, metavar="N", help="Forecast an ensemble of N members.")] = None,
    seed: Annotated[int | None, Option(min=0, help="Of the ensemble.  [default: 0]")] = None,
    perturbation: Annotated[
        Literal["gaussian", "perlin"] | None,
        Option(help="Of the members' initial states.  [default: perlin, or none if the network has noise]"),
    ] = None,
    perturbation_scale: Annotated[
        float | None, Option(help="In units of one step's typical change.  [default: 0.5]")
    ] = None,
    partitions: Annotated[int | None, Option(min=1, metavar="N", help="Share each start among N devices.")] = None,
    trust_code: TrustCode = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an earlier forecast.")] = False,
) -> None:
    """Forecast from a trained or imported run."""
    if steps is None and format != "oceanbench":
        raise UserError("Say how many steps to forecast, with --steps.")
    settings, supply = data_settings(data, sources), forcing_settings(forcing, sources)
    from graphcast_ocean.model.model import load

    load(run, partitions=partitions, trust_code=trust_code).forecast(
        settings,
        start or None,
        steps,
        out=out,
        format=format,
        overwrite=overwrite,
        forcing=supply,
        lead_offset=lead_offset,
        hold_last=hold_last,
        parent=parent,
        hold_boundary=hold_boundary,
        check_sizes=check_sizes,
        members=members,
        seed=seed,
        perturbation=perturbation,
        perturbation_scale=perturbation_scale,
    ).close()
    print(f"Wrote {out}")
