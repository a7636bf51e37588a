"""Trains the same network on each kind of mesh, at equal node count and for equal steps.

python experiments/benchmarks/mesh_skill.py ersst --out runs/meshes

Finished runs are kept, so the same command goes on where it stopped. Only validation data is scored.
"""

import argparse
import logging
from pathlib import Path
from typing import Any

import numpy as np

import graphcast_ocean as gco
from graphcast_ocean.console import log
from graphcast_ocean.data.sample_ocean import sample_ocean
from graphcast_ocean.mesh.quality import hop_diameter
from graphcast_ocean.mesh.ugrid import load_mesh
from graphcast_ocean.training.metrics import read_metrics

ERSST = Path(__file__).parents[3] / "shared" / "data" / "ersst"
COAST = {"criterion": "coast_distance", "between": [200, 2000], "sizes": [200, 600]}


def problem(name: str, out: Path, ersst: Path) -> dict[str, Any]:
    """The tables that say what is learnt."""
    if name == "ersst":
        split = {"train": ["1960", "2001"], "validation": ["2002", "2006"], "test": ["2007", "2011"]}
        return {"data": {"path": str(ersst)}, "task": {"state": ["sst"]}, "split": split}
    if not (out / "ocean.zarr").exists():
        sample_ocean().to_zarr(out / "ocean.zarr", zarr_format=2)
    task = {"state": ["thetao", "so", "uo", "vo", "zos"], "forcing": ["10u", "10v", "2t"], "static": ["deptho"]}
    return {"data": {"path": str(out / "ocean.zarr")}, "task": task}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", choices=["ersst", "simulated"])
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--ersst", type=Path, default=ERSST)
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--refinement", type=int, default=3, help="The other meshes match its node count.")
    parser.add_argument("--seeds", type=int, default=2)
    given = parser.parse_args()
    log.setLevel(logging.WARNING)
    tables, refinement = problem(given.data, given.out, given.ersst), given.refinement
    nodes = len(gco.make_mesh(tables | {"mesh": {"refinement": refinement}}))
    meshes = {
        "icosahedral": {"refinement": refinement},
        "icosahedral_flat": {"refinement": refinement, "long_range": False},
        "uniform": {"nodes": nodes},
        "uniform_flat": {"nodes": nodes, "long_range": False},
        "coastal": {"nodes": nodes, "fields": [COAST]},
        "coastal_flat": {"nodes": nodes, "fields": [COAST], "long_range": False},
    }
    training = {"steps": given.steps, "validate_every": given.steps, "batch": 1, "optimiser": "muon"}
    training |= {"learning_rate": 0.006, "validation_samples": 32}
    print("| Mesh | Nodes | Edges | Hops | Mean validation loss | By seed |\n|---|---|---|---|---|---|")
    for name, recipe in meshes.items():
        losses = []
        for seed in range(given.seeds):
            folder = given.out / f"{given.data}_{name}_{given.steps}_{seed}"
            settings = {"mesh": recipe, "network": {"width": 32, "layers": 4}}
            settings["training"] = training | {"seed": seed}
            if not any(line["step"] == given.steps and "validation_loss" in line for line in read_metrics(folder)):
                gco.train(gco.Experiment.parse(tables | settings), folder)
            losses.append(read_metrics(folder)[-1]["validation_loss"])
        mesh = load_mesh(folder / "mesh.nc")
        facts = f"{len(mesh):,} | {len(mesh.edges):,} | {hop_diameter(mesh)[1]} | {np.mean(losses):.3f}"
        print(f"| {name} | {facts} | {', '.join(f'{loss:.3f}' for loss in losses)} |", flush=True)


if __name__ == "__main__":
    main()
