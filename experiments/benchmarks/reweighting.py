"""Times a DW-MSE step beside a plain one, with the optimiser, on any experiment."""

import argparse

import graphcast_ocean as gco
from graphcast_ocean.model.assembly import edges_of
from graphcast_ocean.parallel.hardware import Hardware
from graphcast_ocean.training.origins import new_run
from graphcast_ocean.training.pace import seconds_per_step
from graphcast_ocean.training.sizing import Sizer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiment")
    parser.add_argument("--set", action="append", default=[])
    given = parser.parse_args()
    jobs, hardware = [], Hardware.here()
    for loss in ("mse", "dwmse"):
        run, problem = new_run(gco.Experiment.read(given.experiment, [*given.set, f"training.loss={loss}"]), hardware)
        domain, training = problem.record.domain, problem.experiment.training
        sizer = Sizer(run, domain, edges_of(run, domain), training, hardware).shared_out(problem.experiment.compute)
        jobs.append((training.stages[-1], sizer, sizer.choose(problem.experiment.compute)))
    # In turns, so that a busy machine slows both alike.
    plain, reweighted = map(min, zip(*([seconds_per_step(*job) for job in jobs] for _ in range(3)), strict=True))
    print(f"MSE {plain:.3g} s, DW-MSE {reweighted:.3g} s: {reweighted / plain:.2f}×")


if __name__ == "__main__":
    main()
