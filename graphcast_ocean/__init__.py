"""GraphCast for the ocean and for weather."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from graphcast_ocean.allocator import reuse_freed_memory

if TYPE_CHECKING:
    from graphcast_ocean.data.opening import open_dataset as open_dataset
    from graphcast_ocean.errors import UserError as UserError
    from graphcast_ocean.evaluation.forecasts import score as score
    from graphcast_ocean.model.deepmind import import_deepmind as import_deepmind
    from graphcast_ocean.model.model import Model as Model
    from graphcast_ocean.model.model import load as load
    from graphcast_ocean.networks.interface import Geometry as Geometry
    from graphcast_ocean.training.experiment import Experiment as Experiment
    from graphcast_ocean.training.job import train as train
    from graphcast_ocean.training.losses import Comparison as Comparison
    from graphcast_ocean.workflows.evaluate import evaluate as evaluate
    from graphcast_ocean.workflows.meshing import make_mesh as make_mesh
    from graphcast_ocean.workflows.plan import plan as plan
    from graphcast_ocean.workflows.prepare import prepare as prepare
    from graphcast_ocean.workflows.study import study as study

# Imported on first use, so that `--help` and the loader's worker processes load no JAX.
_MODULES = {
    "open_dataset": "data.opening",
    "train": "training.job",
    "load": "model.model",
    "Model": "model.model",
    "score": "evaluation.forecasts",
    "evaluate": "workflows.evaluate",
    "make_mesh": "workflows.meshing",
    "plan": "workflows.plan",
    "prepare": "workflows.prepare",
    "study": "workflows.study",
    "import_deepmind": "model.deepmind",
    "Experiment": "training.experiment",
    "Comparison": "training.losses",
    "Geometry": "networks.interface",
    "UserError": "errors",
}
__all__ = list(_MODULES)

reuse_freed_memory()


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
