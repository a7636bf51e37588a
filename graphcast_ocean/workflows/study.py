"""`study`: trains the variants of an experiment, and scores each on the validation period."""

import json
import logging
import multiprocessing
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path
from typing import Any

import pandas as pd

from graphcast_ocean.console import log
from graphcast_ocean.data.stores import digest
from graphcast_ocean.errors import UserError
from graphcast_ocean.files import check_writable, is_occupied, write_text
from graphcast_ocean.report.effects import effects_of, write_effects
from graphcast_ocean.workflows.study_file import BASE, Study, Trial

_MARK, _RESULT = ".graphcast-ocean-study", "result.json"
_ENSEMBLE_MEMBERS = 8
Result = dict[str, Any]


def study(
    file: str | os.PathLike[str],
    out: str | os.PathLike[str],
    overrides: Iterable[str] = (),
    *,
    only: Sequence[str] = (),
    jobs: int = 1,
) -> pd.DataFrame:
    """Writes runs, scores.csv, effects.csv, effects.md and effects.png into `out`, and returns the effects.

    What `out` holds already is not trained again. `overrides` change the base, and `only` names the choices to train.
    With `jobs` above 1 the runs have processes of their own, so a script needs `if __name__ == "__main__":`.
    """
    settings, out = Study.read(file), Path(out)
    settings.check_choices(only)
    trials = settings.trials(Path(file).parent, overrides)
    check_writable(out / _MARK)
    if is_occupied(out) and not (out / _MARK).exists():
        raise UserError(f"{out} exists and is not a study's folder. Choose another --out.")
    write_text(out / _MARK, "")
    results = {trial.place: result for trial in trials if (result := _stored(trial, settings, out))}
    wanted = [trial for trial in trials if trial.place not in results and (not only or trial.choice in (BASE, *only))]
    # Seed by seed, so that a study that is cut short has compared everything, and all meet the same conditions.
    wanted.sort(key=lambda trial: trial.seed)
    for number, (trial, result) in enumerate(_results(wanted, settings, out, jobs), 1):
        results[trial.place] = result
        said = f"failed. {result['error']}" if "error" in result else f"{result['steps']:,} steps"
        log.info(f"Run {number} of {len(wanted)}, {trial.choice}.{trial.variant} with seed {trial.seed}: {said}")
    done = [(trial, results[trial.place]) for trial in trials if trial.place in results]
    runs = pd.DataFrame([_names(trial) | result for trial, result in done])
    scores = pd.DataFrame([_names(trial) | row for trial, result in done for row in result.get("scores", ())])
    if scores.empty or BASE not in set(scores.choice):
        raise UserError("No run of the base has succeeded, so there is nothing to compare with.")
    effects = effects_of(runs, scores, ["rmse", *settings.metrics])
    write_effects(effects, scores, Path(file).stem, out)
    return effects


def _names(trial: Trial) -> Result:
    return {"choice": trial.choice, "variant": trial.variant, "seed": trial.seed}


def _identity(trial: Trial, settings: Study) -> Result:
    names = trial.experiment.network.kind, trial.experiment.training.loss or ""
    files = [Path(name.rpartition(":")[0]) for name in names if ".py:" in name]
    code = [file.read_bytes().hex() for file in files if file.is_file()]
    trained = digest(trial.experiment.to_toml(given_only=True), code)
    return {"trained": trained, "scored": digest(settings.leads, settings.every, bool(settings.metrics))}


def _stored(trial: Trial, settings: Study, out: Path) -> Result | None:
    path, identity = out / trial.place / _RESULT, _identity(trial, settings)
    if not path.is_file():
        return None
    result = json.loads(path.read_text(encoding="utf-8"))
    if result["trained"] != identity["trained"]:
        raise UserError(
            f"{path.parent} was trained with other settings or code than the study now gives it.\n"
            "Remove it, rename the variant, or choose another --out."
        )
    return result if result["scored"] == identity["scored"] else None


def _results(trials: list[Trial], settings: Study, out: Path, jobs: int) -> Iterator[tuple[Trial, Result]]:
    if jobs == 1 or not trials:
        yield from ((trial, _run(trial, settings, out)) for trial in trials)
        return
    context = multiprocessing.get_context("spawn")
    shares = context.SimpleQueue()
    for share in _shares(jobs):
        shares.put(share)
    pool = ProcessPoolExecutor(jobs, context, _take_share, (shares,))
    try:
        running = {pool.submit(_run, trial, settings, out): trial for trial in trials}
        yield from ((running[future], future.result()) for future in as_completed(running))
    finally:
        pool.shutdown(cancel_futures=True)


def _shares(jobs: int) -> list[tuple[list[int], list[str]]]:
    """Cores and GPUs. Runs that competed for them would not be timed alike."""
    cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    gpus = [gpu for gpu in (visible or "").split(",") if gpu]
    if visible is None and shutil.which("nvidia-smi"):
        raise UserError("To share GPUs among --jobs, list them in CUDA_VISIBLE_DEVICES; leave it empty for none.")
    return list(zip(_dealt(cores, jobs, "cores"), _dealt(gpus, jobs, "GPUs"), strict=True))


def _dealt(items: list[Any], jobs: int, name: str) -> list[list[Any]]:
    if 0 < len(items) < jobs:
        raise UserError(f"{jobs} jobs need as many {name}, but there are {len(items)}.")
    size = len(items) // jobs
    return [items[job * size : (job + 1) * size] for job in range(jobs)]


def _take_share(shares: Any) -> None:
    cores, gpus = shares.get()
    if cores:
        os.sched_setaffinity(0, cores)
    os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(gpus)
    log.setLevel(logging.WARNING)


def _run(trial: Trial, settings: Study, out: Path) -> Result:
    """A variant that diverges or is refused is a finding, and does not stop the others."""
    # Here, so that JAX starts only once a worker has its share of the machine.
    from graphcast_ocean.evaluation.extremes import DEFAULT_TAIL
    from graphcast_ocean.evaluation.forecasts import score
    from graphcast_ocean.training.job import train
    from graphcast_ocean.training.metrics import read_metrics

    folder, level = out / trial.place, log.level
    try:
        model = train(trial.experiment, folder)
        options: dict[str, Any] = {"every": settings.every, "tail": DEFAULT_TAIL if settings.metrics else 0}
        options |= {"members": _ENSEMBLE_MEMBERS} if model.run.manifest.network.noise else {}
        # It would say for every run that the validation period is no test.
        log.setLevel(logging.ERROR)
        scores = score(model, steps=max(settings.leads), period="validation", **options)
    except Exception as error:  # A user's own code, or a device out of memory, can raise anything.
        return {"error": str(error) if isinstance(error, UserError) else repr(error)}
    finally:
        log.setLevel(level)
    own = scores[
        (scores.system == "model") & scores.lead.isin(settings.leads) & (scores.region == scores.region.iloc[0])
    ]
    lines = read_metrics(folder)
    result = {
        **_identity(trial, settings),
        "steps": lines[-1]["step"] if lines else 0,
        "seconds": sum(line["seconds"] for line in lines),
        "parameters": sum(weight.size for weight in model.weights.values()),
        "scores": json.loads(own.drop(columns=["system", "region"]).to_json(orient="records")),
    }
    write_text(folder / _RESULT, json.dumps(result))
    return result
