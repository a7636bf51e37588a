"""The real package's side of a comparison. It runs in that package's own interpreter, on local files only.

    PYTHON oceanbench_package.py FORECAST REFERENCE FOLDER [--fields]

writes FOLDER/scores.csv in our terms, with --fields also the forecast's derived maps, and prints its times.
"""

import json
import sys
import time
from pathlib import Path

import pandas as pd
import xarray as xr
from oceanbench.core.dataset_utils import Variable
from oceanbench.core.derived_quantities import compute_geostrophic_currents, compute_mixed_layer_depth
from oceanbench.core.lagrangian_trajectory import deviation_of_lagrangian_trajectories
from oceanbench.core.rmsd import rmsd

STATE = {
    Variable.SEA_WATER_POTENTIAL_TEMPERATURE: "thetao",
    Variable.SEA_WATER_SALINITY: "so",
    Variable.EASTWARD_SEA_WATER_VELOCITY: "uo",
    Variable.NORTHWARD_SEA_WATER_VELOCITY: "vo",
    Variable.SEA_SURFACE_HEIGHT_ABOVE_GEOID: "zos",
}
MIXED_LAYER = {Variable.MIXED_LAYER_DEPTH: "mixed_layer_depth"}
GEOSTROPHY = {
    Variable.GEOSTROPHIC_EASTWARD_SEA_WATER_VELOCITY: "geostrophic_u",
    Variable.GEOSTROPHIC_NORTHWARD_SEA_WATER_VELOCITY: "geostrophic_v",
}
NAMES = {variable.key(): name for variable, name in (STATE | MIXED_LAYER | GEOSTROPHY).items()}
DEPTHS = ["surface", "50m", "100m", "200m", "300m", "500m"]


def main() -> None:
    began, folder = time.perf_counter(), Path(sys.argv[3])
    forecast, reference = (xr.open_zarr(path) for path in sys.argv[1:3])
    # The package's own mask is a download.
    mask = reference.thetao.isel(first_day_datetime=0, lead_day_index=0, drop=True).notnull().compute()

    def derived(derive: object, variables: dict[Variable, str]) -> pd.DataFrame:
        return rmsd(derive(forecast), derive(reference), list(variables), mask)

    parts = {
        "rmsd": lambda: rmsd(forecast, reference, list(STATE), mask),
        "mixed layer": lambda: derived(compute_mixed_layer_depth, MIXED_LAYER),
        "geostrophy": lambda: derived(compute_geostrophic_currents, GEOSTROPHY),
        "drift": lambda: deviation_of_lagrangian_trajectories(forecast, reference),
    }
    rows, seconds = [], {}
    for part, compute in parts.items():
        before, table = time.perf_counter(), compute()
        seconds[part] = time.perf_counter() - before
        for (label, column), value in table.stack().items():
            # Labels end in "[standard name]{depth}", and columns are "Lead day N" or the missing fraction.
            name, depth = label.split("[")[1].removesuffix("}").split("]{")
            lead = int(column.split()[-1]) if column.startswith("Lead") else 0
            rows.append((NAMES.get(name, "lagrangian_drift"), DEPTHS.index(depth), lead, value))
    seconds["all"] = time.perf_counter() - began
    pd.DataFrame(rows, columns=["variable", "depth", "lead", "value"]).to_csv(folder / "scores.csv", index=False)
    if "--fields" in sys.argv:
        first = forecast.isel(first_day_datetime=[0], lead_day_index=[0])
        fields = xr.merge([compute_mixed_layer_depth(first), compute_geostrophic_currents(first)], join="outer")
        fields.rename({name: NAMES[name] for name in fields.data_vars}).squeeze().to_netcdf(folder / "fields.nc")
    print(json.dumps(seconds))


if __name__ == "__main__":
    main()
