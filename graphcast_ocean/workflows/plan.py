"""`plan`: the size and cost of a job under each memory policy, from compilation alone."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import jax
import pandas as pd

from graphcast_ocean.console import tracked
from graphcast_ocean.errors import UserError
from graphcast_ocean.model.assembly import architecture_of, arrange_forecast, edges_of, forecaster_of
from graphcast_ocean.model.forecaster import WINDOW_SPECS, driver_specs
from graphcast_ocean.model.rollout import advance, prepare
from graphcast_ocean.parallel.compilation import use_compilation_cache
from graphcast_ocean.parallel.costs import compiled_bytes, product_flops
from graphcast_ocean.parallel.hardware import GIB, Hardware, simulated_devices
from graphcast_ocean.parallel.layout import BY_SAMPLE, WHOLE
from graphcast_ocean.parallel.policy import POLICIES, ComputeSettings
from graphcast_ocean.training.experiment import Experiment, as_experiment
from graphcast_ocean.training.origins import Foreign, new_run
from graphcast_ocean.training.schedule import Schedule
from graphcast_ocean.training.sizing import Cost, Sizer

_MOST_DEVICES = 1024
_FORECAST_STEPS = 10
_HEADINGS = {
    "layout": "layout",
    "portions": "portions",
    "device_gib": "GiB a device",
    "temporaries_gib": "temporaries",
    "state_gib": "weights+optimiser",
    "host_gib": "GiB a host",
    "tflop": "TFLOP a step",
    "fits": "fits",
}


@dataclass(frozen=True, eq=False)
class Plan:
    parameters: int
    policies: pd.DataFrame
    """A row for each policy: its fastest arrangement that fits, or its leanest."""
    chosen: str | None
    """What `train` would take; None if it would refuse the job."""
    forecast_gib: float
    forecast_tflop: float
    backend: str
    """What the steps were compiled for."""
    is_estimate: bool
    """Whether the job is to run on another backend than that."""
    job: str
    verdict: str

    def __str__(self) -> str:
        about = "≈" if self.is_estimate else ""
        table = self.policies.rename(columns=_HEADINGS).replace({"fits": {True: "yes", False: "no"}})
        formats: dict[Any, Any] = dict.fromkeys(("GiB a device", "temporaries"), f"{about}{{:.3g}}".format)
        formats["GiB a host"] = "≈{:.3g}".format
        body = table.rename_axis(index=None).to_string(formatters=formats, float_format="{:,.4g}".format)
        source = (
            f"Compiled for {self.backend}, in place of accelerators, so memory is an estimate (≈)."
            if self.is_estimate
            else f"Compiled for {self.backend}. Host memory is an estimate (≈)."
        )
        return (
            f"{self.parameters:,} parameters; {self.job}\n{source} A layout is samples × partitions.\n\n{body}\n\n"
            f"A forecast step takes {self.forecast_tflop:.3g} TFLOP and {about}{self.forecast_gib:.3g} GiB a device.\n"
            f"{self.verdict}"
        )


def plan(
    experiment: Experiment | str | os.PathLike[str],
    overrides: Iterable[str] = (),
    *,
    devices: int | None = None,
    memory_gib: float | None = None,
) -> Plan:
    """An experiment's parameters, FLOPs and memory, as an object that prints as a table.

    It is for the devices here, or for so many `devices`. With `memory_gib` they are accelerators of that size.
    It reads the data's grid and masks, but gathers no statistics and writes no run.
    """
    requested, foreign = Foreign().named_in(as_experiment(experiment, overrides))
    use_compilation_cache()
    hardware = _hardware(devices, memory_gib, requested.compute)
    run, problem = new_run(requested, hardware, foreign)
    domain, settings, training = problem.record.domain, problem.experiment.compute, problem.experiment.training
    whole = Sizer(run, domain, edges_of(run, domain), training, hardware, foreign.loss, only_sizes=True)
    sizer = whole if devices or memory_gib else whole.shared_out(settings)
    hardware = sizer.hardware
    costs = [sizer.search(settings.replace(policy=name)) for name in tracked(POLICIES, len(POLICIES), "Compiling")]
    try:
        chosen = sizer.choose(settings).arrangement
        verdict = "train would take " + ", ".join(f"compute.{k} = {v}" for k, v in chosen.settings().items()) + "."
    except UserError as refusal:
        chosen, verdict = None, f"train would refuse this job. {refusal}"
    schedule = Schedule.of(training)
    mesh = f", {len(run.mesh):,} mesh nodes, {len(run.mesh.edges):,} mesh edges" if run.mesh else ""
    return Plan(
        sum(weight.size for weight in architecture_of(run).abstract().values()),
        pd.DataFrame([_row(cost, hardware) for cost in costs], pd.Index(POLICIES, name="policy")),
        chosen.policy.name if chosen else None,
        *_forecast_cost(whole, settings),
        hardware.platform,
        hardware.is_stand_in,
        f"{len(domain.points):,} wet points{mesh}.\n"
        f"Batch {schedule.batch}, longest rollout {schedule.longest_rollout}, {settings.precision}, "
        f"on {hardware} with {hardware.memory / GIB:.3g} GiB{' each' * (len(hardware.devices) > 1)}.",
        verdict,
    )


def _hardware(devices: int | None, memory_gib: float | None, settings: ComputeSettings) -> Hardware:
    if devices is not None and not 1 <= devices <= _MOST_DEVICES:
        raise UserError(f"A plan is for 1 to {_MOST_DEVICES:,} devices, not {devices:,}.")
    if memory_gib is not None and not 0 < memory_gib < float("inf"):
        raise UserError(f"The memory of a device must be above 0 GiB, not {memory_gib:g}.")
    here = Hardware.here(memory_gib or settings.memory_gib, local=True)
    count = devices or len(here.devices)
    chosen = here.devices[:count] if count <= len(here.devices) else simulated_devices(count)
    # The hosts of another machine are not known, so their memory refuses nothing.
    host_memory = here.host_memory if chosen == here.devices and not memory_gib else 2**62
    return replace(here, devices=chosen, host_memory=host_memory, accelerated=here.accelerated or bool(memory_gib))


def _row(cost: Cost, hardware: Hardware) -> dict[str, Any]:
    sizes = [size / GIB for size in (cost.device, cost.temporaries, cost.state, cost.host)]
    values = str(cost.arrangement.layout), cost.arrangement.portions, *sizes, cost.flops / 1e12, cost.fits(hardware)
    return dict(zip(_HEADINGS, values, strict=True))


def _forecast_cost(sizer: Sizer, settings: ComputeSettings) -> tuple[float, float]:
    """GiB and TFLOP of one step from one start, which all devices share."""
    run, domain, architecture = sizer.run, sizer.domain, architecture_of(sizer.run)
    whole_job = ComputeSettings(precision=settings.precision)
    policy, layout, batch = arrange_forecast(run, domain, 1, _FORECAST_STEPS, whole_job, sizer.hardware)
    forecaster = forecaster_of(run, domain, policy, layout, sizer.edges)
    model = (
        architecture,
        layout.abstract(architecture.abstract(), WHOLE),
        layout.abstract(forecaster, forecaster.specs()),
    )
    window, drivers, _ = sizer.portion(batch, 1).batch
    drivers = jax.eval_shape(lambda times: jax.tree.map(lambda array: array[:, 0], times), drivers)
    frames = layout.abstract((window, drivers), (WINDOW_SPECS, driver_specs(0)))
    size = run.manifest.network.noise
    noise = layout.abstract(jax.ShapeDtypeStruct((batch, size), "float32"), BY_SAMPLE) if size else None
    traced = advance.trace(*model, prepare.eval_shape(*model), *frames, noise)
    return sum(compiled_bytes(sizer.compiled(traced))) / GIB, product_flops(traced.jaxpr.jaxpr) / 1e12
