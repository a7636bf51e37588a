"""The real `oceanbench` package, in its own environment and on local files, reads our export."""

import json
import os
import subprocess

import numpy as np
import pytest

from graphcast_ocean.geometry.grid import Grid
from graphcast_ocean.model import submission
from tests.model.exports import analytic_ocean, exported

PYTHON = os.environ.get("GRAPHCAST_OCEAN_TEST_OCEANBENCH")
pytestmark = pytest.mark.skipif(not PYTHON, reason="GRAPHCAST_OCEAN_TEST_OCEANBENCH names no Python with oceanbench")

# The package has its grids only as the printed data sets in its openers' documentation, which is read, not run.
FACTS = r"""
import json, re
from oceanbench.core import challenger_datasets, dataset_utils
from oceanbench.datasets import challenger, reference

def grid(opener):
    axes = {}
    for axis in ("latitude", "longitude"):
        printed = re.search(rf"\* {axis} +\({axis}\) float\d+ \S+ (.*)", opener.__doc__)[1].split()
        axes[axis] = [float(printed[0]), float(printed[-1]), int(re.search(rf"{axis}: (\d+)", opener.__doc__)[1])]
    # The last longitude is printed rounded; the columns go once round the globe.
    west, printed, count = axes["longitude"]
    axes["longitude"][1] = west + 360 - 360 / count
    assert abs(axes["longitude"][1] - printed) < 0.051
    return axes

print(json.dumps({
    "grids": {1: grid(reference.glorys_reanalysis_1_degree), 4: grid(challenger.glonet), 12: grid(challenger.glo12)},
    "days": [day.isoformat() for day in challenger_datasets._default_first_day_datetimes()],
    "leads": dataset_utils.LEAD_DAYS_COUNT,
    "depths": [level.value for level in dataset_utils.DepthLevel],
}))
"""
# The reference is made here from the formula, on the package's grid and depths, and 0.5 °C too warm.
SCORE = """
import json, sys, numpy as np, xarray as xr
from oceanbench.core import derived_quantities as derived, resolution, rmsd
from oceanbench.core.dataset_utils import DepthLevel, Variable

challenger, axes = xr.open_dataset(sys.argv[1], chunks={}), json.loads(sys.argv[2])
grid = xr.Dataset(coords={
    "first_day_datetime": [np.datetime64("2024-01-03", "ns")], "lead_day_index": [0, 1],
    "depth": [level.value for level in DepthLevel], **{name: np.linspace(*axis) for name, axis in axes.items()},
})
heat = 20 + 0.1 * grid.lead_day_index - 0.01 * grid.depth + 0.02 * grid.latitude + np.sin(np.deg2rad(grid.longitude))
heat = heat.expand_dims(first_day_datetime=grid.first_day_datetime).chunk(lead_day_index=1)
fields = {
    Variable.SEA_WATER_POTENTIAL_TEMPERATURE: heat + 0.5, Variable.SEA_WATER_SALINITY: 36 - heat / 20,
    Variable.EASTWARD_SEA_WATER_VELOCITY: heat / 100, Variable.NORTHWARD_SEA_WATER_VELOCITY: heat / -200,
    Variable.SEA_SURFACE_HEIGHT_ABOVE_GEOID: heat.isel(depth=0, drop=True) / 30,
}
reference = xr.Dataset({variable.key(): field for variable, field in fields.items()})
mask = (abs(grid.latitude - 25) < 4) & (grid.depth > 0) & grid.longitude.notnull()
table = rmsd.rmsd(challenger, reference, list(fields), mask)
band = challenger.sel(latitude=slice(24, 26))
layer, currents = derived.compute_mixed_layer_depth(band), derived.compute_geostrophic_currents(band)
print(json.dumps({
    "resolution": resolution.get_dataset_resolution(challenger),
    "rmsd": {name: list(row) for name, row in table.iterrows()},
    "layer": np.unique(layer[Variable.MIXED_LAYER_DEPTH.key()]).tolist(),
    "eastward": float(currents[Variable.GEOSTROPHIC_EASTWARD_SEA_WATER_VELOCITY.key()].mean()),
}))
"""


def in_package(script, *arguments):
    done = subprocess.run([PYTHON, "-c", script, *map(str, arguments)], capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


@pytest.fixture(scope="module")
def facts():
    return in_package(FACTS)


def test_our_dates_depths_and_grids_are_the_packages(facts):
    np.testing.assert_array_equal(np.array(submission.STARTS, "M8[D]") + 1, np.array(facts["days"], "M8[s]"))
    assert (facts["leads"], facts["depths"]) == (submission.STEPS, list(submission.SCORED_DEPTHS))
    for per_degree, axes in facts["grids"].items():
        for ours, theirs in zip(submission.track_axes(Grid.regular(1 / int(per_degree))), axes.values(), strict=True):
            np.testing.assert_allclose(ours, np.linspace(*theirs), rtol=0, atol=1e-9)


@pytest.mark.parametrize(("per_degree", "track", "name"), [(4, "quarter_degree", "a.zarr"), (1, "one_degree", "a.nc")])
def test_the_package_scores_our_export(facts, tmp_path, per_degree, track, name):
    data = analytic_ocean(np.arange(20, 30, 1 / per_degree), np.arange(0, 360, 1 / per_degree), land=False)
    exported(data, out=tmp_path / name)
    found = in_package(SCORE, tmp_path / name, json.dumps(facts["grids"][str(per_degree)]))
    assert found["resolution"] == track and len(found["rmsd"]) == 25
    for label, (*by_lead, missing) in found["rmsd"].items():
        assert by_lead == pytest.approx([0.5 * label.startswith("Temperature")] * 2, abs=1e-4) and missing == 0
    # 0.11 °C colder is the first step of 0.03 kg/m³; sea level rises by 0.02 / 30 m a degree northwards.
    assert found["layer"] == pytest.approx([11.405])
    coriolis = 2 * 7.2921e-5 * np.sin(np.deg2rad(25))
    assert found["eastward"] == pytest.approx(-9.81 / coriolis * 0.02 / 30 / 111_195, rel=0.01)
