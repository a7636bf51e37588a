"""Chooses how a job lies on its devices, and finds what that costs, by compiling its step without running it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from graphcast_ocean.data.channels import size_of
from graphcast_ocean.data.domain import Domain
from graphcast_ocean.data.samples import Batch, Drivers, Window
from graphcast_ocean.errors import UserError
from graphcast_ocean.graph.edges import EdgeLists
from graphcast_ocean.model.assembly import geometry_of, partitions_for, shared_out, workload_of
from graphcast_ocean.model.forecaster import Forecaster
from graphcast_ocean.model.run import Run
from graphcast_ocean.networks.interface import Geometry
from graphcast_ocean.parallel.costs import compiled_bytes, offloaded_bytes, product_flops
from graphcast_ocean.parallel.hardware import GIB, Hardware
from graphcast_ocean.parallel.layout import Layout
from graphcast_ocean.parallel.policy import POLICIES, ComputeSettings, Policy, PolicyName, Workload
from graphcast_ocean.plugins import Code
from graphcast_ocean.training.learner import Learner
from graphcast_ocean.training.objective import Objective, Portion
from graphcast_ocean.training.schedule import Schedule
from graphcast_ocean.training.settings import TrainingSettings

# By estimate. Above 1 GiB a CPU's temporaries are fresh pages at each step, which cost more than computing again.
_CPU_KEPT_BYTES = 700e6
# A plan simulates all its devices in one process.
_MOST_DEVICES_ON_A_HOST = 8


class Arrangement(NamedTuple):
    policy: Policy
    layout: Layout
    work: Workload
    """Of one device on one portion."""
    portions: int
    portion_size: int
    """In samples, over all devices."""

    def settings(self) -> dict[str, Any]:
        return {"policy": self.policy.name, "partitions": self.layout.partitions, "accumulate": self.portions}


@dataclass(frozen=True, eq=False)
class Cost:
    """Of the stage with the longest rollout. Bytes are those of one device, or of one host."""

    arrangement: Arrangement
    geometry: Geometry
    temporaries: int
    device: int
    """Also weights, gradient, optimiser, graph, and the portions in use and on its way."""
    state: int
    """Weights and optimiser alone."""
    host: int
    """Two portions, and what is offloaded. The loader reads further ahead only within its own bound."""
    flops: int
    """Of a whole batch, over all devices."""

    def fits(self, hardware: Hardware) -> bool:
        return self.device <= hardware.memory and self.host <= hardware.host_memory


@dataclass(frozen=True, eq=False)
class Sizer:
    run: Run
    domain: Domain
    edges: EdgeLists | None
    training: TrainingSettings
    hardware: Hardware
    loss: Code | None = None
    only_sizes: bool = False
    """The steps will not be run, so their machine code is not worth optimising."""
    _costs: dict[Arrangement, Cost] = field(default_factory=dict)

    def shared_out(self, settings: ComputeSettings) -> Self:
        """For the halves of a CPU, where they are worth having and the job fits them."""
        schedule, members = Schedule.of(self.training), self.training.members or 1
        work = workload_of(self.run, self.domain, schedule.batch, schedule.longest_rollout * members)
        halves = shared_out(self.hardware, self.run, work, settings, bool(self.training.needs_whole_fields))
        halved = replace(self, hardware=halves)
        return halved if halves.is_halved and halved.search(settings).fits(halves) else self

    def choose(self, settings: ComputeSettings) -> Cost:
        """The fastest arrangement that fits, or a refusal that says what would."""
        if not (cost := self.search(settings)).fits(self.hardware):
            raise UserError(f"{self.shortfall(cost)}\n{self.remedy(settings, cost)}")
        return cost

    def search(self, settings: ComputeSettings) -> Cost:
        """The first arrangement that fits, or else the last. Only the compiler's figure can refuse a job."""
        *faster, leanest = self.arrangements(settings)
        underestimate: dict[str, float] = {}
        for arrangement in faster:
            estimate = arrangement.policy.activation_bytes(arrangement.work)
            if estimate * underestimate.get(arrangement.policy.name, 1) <= self.hardware.memory:
                if (cost := self.cost(arrangement)).fits(self.hardware):
                    return cost
                underestimate[arrangement.policy.name] = cost.device / estimate
        return self.cost(leanest)

    def arrangements(self, settings: ComputeSettings) -> Iterator[Arrangement]:
        """Smaller portions cost the least time, then recomputation, then partitions, and offloading the most."""
        schedule, hardware = Schedule.of(self.training), self.hardware
        whole = workload_of(self.run, self.domain, schedule.batch, schedule.longest_rollout)
        counts = partitions_for(self.run, len(hardware.devices), settings.partitions, self.training.needs_whole_fields)
        if self.training.loss == "dwmse":
            if (settings.accumulate or 1) > 1:
                raise UserError('training.loss = "dwmse" needs its batch at once, so compute.accumulate must be 1.')
            settings = settings.replace(accumulate=1)
        # No device should be left without a sample.
        counts = [n for n in counts if schedule.batch % (len(hardware.devices) // n) == 0] or counts
        names: list[PolicyName] = list(POLICIES[:-1]) if settings.policy == "auto" else [settings.policy]
        order = [(count, name) for count in counts for name in names]
        if settings.policy == "auto" and hardware.accelerated:
            order += [(count, "offload") for count in counts]
        for partitions, name in order:
            layout = Layout.on(hardware, partitions)
            own = math.ceil(schedule.batch / layout.rows)
            sizes = [size for size in range(own, 0, -1) if own % size == 0]
            for size in [math.ceil(own / settings.accumulate)] if settings.accumulate else sizes:
                work = whole.on_one_device(size * (self.training.members or 1), partitions)
                policy = Policy.choose(name, settings, work, hardware)
                keeps_by_default = name == "keep" and settings.policy == "auto"
                if keeps_by_default and not hardware.accelerated and policy.activation_bytes(work) > _CPU_KEPT_BYTES:
                    break
                yield Arrangement(policy, layout, work, math.ceil(own / size), size * layout.rows)

    def cost(self, arrangement: Arrangement) -> Cost:
        if arrangement not in self._costs:
            self._costs[arrangement] = self._compile(arrangement)
        return self._costs[arrangement]

    def learner(self, run: Run, geometry: Geometry, layout: Layout) -> Learner:
        """On the host. `run` is this one, with blank or real statistics."""
        forecaster = Forecaster.create(run.channels, self.domain, run.statistics, geometry, layout)
        return Learner.of(run, Objective.create(forecaster, run, self.domain, self.training, self.loss), self.training)

    def _compile(self, arrangement: Arrangement) -> Cost:
        policy, layout, work, portions, size = arrangement
        geometry = geometry_of(self.run, self.domain, policy, layout.partitions, self.edges)
        learner = self.learner(self.run, geometry, layout)
        learner = replace(learner, objective=layout.abstract(learner.objective, learner.objective.specs()))
        shapes = jax.eval_shape(learner.begin, learner.architecture.abstract())
        state, total = layout.abstract(shapes, layout.weight_specs(shapes))
        portion = self.portion(size, work.rollout)
        portion = layout.abstract(portion, portion.specs())
        longest = max(reversed(self.training.stages or ()), key=lambda stage: stage.rollout)
        traced = learner.trace(longest.replace(deterministic=False), state, total, portion)
        temporaries, arguments = compiled_bytes(self.compiled(traced))
        offloaded = offloaded_bytes(traced.jaxpr.jaxpr)
        if self.hardware.is_stand_in:
            # Compiled for a CPU, what is offloaded stays where it is.
            temporaries -= offloaded
        on_host = min(len(layout.mesh.local_devices), _MOST_DEVICES_ON_A_HOST)
        rows_on_host = math.ceil(on_host / layout.partitions)
        return Cost(
            arrangement,
            geometry,
            temporaries,
            temporaries + arguments + _bytes_on_device(state.optimiser) + _bytes_on_device(portion),
            _bytes_on_device(state),
            2 * _bytes_on_device(portion) * layout.partitions * rows_on_host + offloaded * on_host,
            product_flops(traced.jaxpr.jaxpr) * portions,
        )

    def compiled(self, traced: jax.stages.Traced) -> jax.stages.Compiled:
        is_rough = self.only_sizes and self.hardware.platform == "cpu"
        return traced.lower().compile({"xla_backend_optimization_level": 0} if is_rough else None)

    def portion(self, size: int, rollout: int) -> Portion:
        """The shapes of what the sampler reads."""
        channels, points, terms = self.run.channels, len(self.domain.points), self.run.cycle.size
        state, forcing = size_of(channels.of("state")), channels.of("forcing")
        past = size_of(variable for variable in forcing if variable.with_history)

        def array(*shape: int) -> Any:
            return jax.ShapeDtypeStruct((size, *shape), np.float32)

        history = channels.history
        rim = array(rollout, state, len(self.domain.rim)) if channels.boundary_from_parent else None
        window = Window(array(history, state, points), array(history, past, points), array(history, terms))
        drivers = Drivers(array(rollout, size_of(forcing), points), array(rollout, terms), rim)
        batch = Batch(window, drivers, array(rollout, size_of(channels.predicted), points))
        seeds, meta = jax.ShapeDtypeStruct((size, 2), np.uint32), batch if self.training.loss == "dwmse" else None
        return Portion(batch, array(), seeds, array(), meta)

    def shortfall(self, cost: Cost) -> str:
        hardware = self.hardware
        need, have, place = (
            (cost.device, hardware.memory, "each device")
            if cost.device > hardware.memory
            else (cost.host, hardware.host_memory, "the host")
        )
        return f"A training step needs {need / GIB:.3g} GiB on {place}, which has {have / GIB:.3g} GiB ({hardware})."

    def remedy(self, settings: ComputeSettings, cost: Cost) -> str:
        """A setting is said to fit only after the step has been compiled with it."""
        opened = settings.replace(policy="auto", partitions=None, accumulate=None, chunk_edges=None)
        halved = [opened.replace(precision="bfloat16")] if cost.arrangement.policy.precision == "float32" else []
        for other in [opened] * (opened != settings) + halved * self.hardware.accelerated:
            if (cost := self.search(other)).fits(self.hardware):
                chosen = cost.arrangement.settings() | {"precision": other.precision}
                chosen |= {"chunk_edges": cost.arrangement.policy.chunk_edges}
                changed = [key for key, value in other if value != getattr(settings, key)]
                changed = [key for key in changed if chosen[key] != getattr(settings, key)]
                return f"It fits with {' '.join(f'--set compute.{key}={chosen[key]}' for key in changed)}."
        excess = max(cost.device / self.hardware.memory, cost.host / self.hardware.host_memory)
        devices = len(self.hardware.devices) * 2 ** math.ceil(math.log2(excess))
        rollout = ", or a shorter rollout in training.stages" if cost.arrangement.work.rollout > 1 else ""
        return (
            f"No [compute] setting makes it fit. By estimate it needs {devices} such devices, or "
            f"network.width = {max(2, int(cost.arrangement.work.width / excess * 0.9))}{rollout}."
        )


def _bytes_on_device(tree: Any) -> int:
    return sum(math.prod(leaf.sharding.shard_shape(leaf.shape)) * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))
