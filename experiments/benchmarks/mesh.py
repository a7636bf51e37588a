"""Times the `mesh` command, from its start to the written file, and measures what it makes.

python experiments/benchmarks/mesh.py --triangulators gmsh seamsh
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from graphcast_ocean.mesh.quality import hop_diameter, size_ratios, smallest_angles
from graphcast_ocean.mesh.ugrid import load_mesh

RECIPES = Path(__file__).parents[2] / "meshes"
COLUMNS = ("Recipe", "Nodes", "Seconds", "GiB", "None under 30°", "Side ÷ target, 0° and 60°S", "Long edges", "Hops")


def measured(recipe: str, overrides: list[str], out: Path) -> list[str]:
    settings = [word for override in overrides for word in ("--set", override)]
    command = [sys.executable, "-m", "graphcast_ocean", "mesh", RECIPES / f"{recipe}.toml", "--out", out, *settings]
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    if status:
        sys.exit(f"This failed: {' '.join(map(str, command))}")
    mesh = load_mesh(out)
    bands = [np.abs(mesh.lat[mesh.sides[:, 0]] - lat) < 2 for lat in (0, -60)]
    return [
        f"{len(mesh):,}",
        f"{seconds:.1f}",
        f"{usage.ru_maxrss / 2**20:.1f}",
        f"{(smallest_angles(mesh.vectors[mesh.faces]) >= 30).mean():.2%}",
        ", ".join(f"{np.median(size_ratios(mesh)[band]):.2f}" for band in bands if mesh.follows_coast and band.any()),
        f"+{len(mesh.long_edges) / len(mesh.short_edges):.0%}",
        " to ".join(map(str, sorted(set(hop_diameter(mesh))))),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--triangulators", nargs="+", default=["gmsh"], choices=["gmsh", "seamsh"])
    parser.add_argument("--recipes", nargs="*", default=sorted(path.stem for path in RECIPES.glob("*.toml")))
    parser.add_argument("--sizes", nargs="*", type=float, default=[60, 30], help="Of further uniform meshes, in km.")
    given = parser.parse_args()
    cases = [(f"`{recipe}`", recipe, []) for recipe in given.recipes]
    cases += [(f"Uniform, {size:g} km", "uniform_120km", [f"size={size}"]) for size in given.sizes]
    print(f"| {' | '.join(COLUMNS)} |\n{'|---' * len(COLUMNS)}|")
    with tempfile.TemporaryDirectory() as folder:
        for triangulator in given.triangulators:
            for name, recipe, overrides in cases:
                if triangulator == "gmsh" or "icosahedral" not in recipe:
                    chosen = [f"triangulator={triangulator}"] * (triangulator != "gmsh")
                    row = measured(recipe, overrides + chosen, Path(folder, "mesh.nc"))
                    print(f"| {name}{f', {triangulator}' * bool(chosen)} | {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
