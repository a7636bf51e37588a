"""`demo`: the whole job on a simulated ocean, with no download."""

from pathlib import Path

from graphcast_ocean.console import log
from graphcast_ocean.data.sample_ocean import sample_ocean
from graphcast_ocean.errors import UserError
from graphcast_ocean.files import check_writable, is_occupied, write_text, written_whole
from graphcast_ocean.training.job import train
from graphcast_ocean.workflows.evaluate import evaluate

_HEADING = "# The demo's experiment. Its data is simulated.\n"
_EXPERIMENT = f"""{_HEADING}[data]
path = "ocean.zarr"

[task]
state = ["thetao", "so", "uo", "vo", "zos", "siconc"]
forcing = ["10u", "10v", "2t"]
static = ["deptho"]

[network]
width = 48
layers = 2

[training]
batch = 1
learning_rate = 0.008
validation_samples = 8
"""
_LEADS = 5


def demo(folder: Path, steps: int) -> Path:
    """Returns the report's path. Run again, it resumes."""
    experiment, data = folder / "experiment.toml", folder / "ocean.zarr"
    check_writable(experiment)
    if not experiment.is_file() and not is_occupied(folder):
        write_text(experiment, _EXPERIMENT + f"steps = {steps}\n")
    if not experiment.is_file() or not experiment.read_bytes().startswith(_HEADING.encode()):
        raise UserError(f"{folder} exists and is not a demo's folder. Choose another --out.")
    if not data.exists():
        log.info(f"Simulating a year of a small ocean in {data}.")
        with written_whole(data) as draft:
            sample_ocean().to_zarr(draft, zarr_format=2)
    model = train(experiment, folder / "run", [f"training.steps={steps}"])
    model.forecast(data, "1993-12-01", _LEADS, out=folder / "forecast.zarr", overwrite=True)
    evaluate(model, folder, steps=_LEADS)
    return folder / "report.html"
