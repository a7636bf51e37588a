"""What `inspect` says about a mesh."""

import numpy as np

from graphcast_ocean.geometry.grid import Points
from graphcast_ocean.geometry.water import Waterways
from graphcast_ocean.mesh.locate import ON_A_SIDE, locate
from graphcast_ocean.mesh.mesh import Mesh
from graphcast_ocean.mesh.quality import basins, describe_basins, hop_diameter, position, size_ratios, smallest_angles
from graphcast_ocean.mesh.reach import Reach

_LISTED = 8


def mesh_facts(mesh: Mesh, water: Points | None = None) -> dict[str, object]:
    """Coverage is of `water`, by default the mask that the mesh was made for."""
    water = mesh.water if water is None else water
    added, angles = int(mesh.is_added.sum()), smallest_angles(mesh.vectors[mesh.faces])
    low, median, high = (f"{float(f'{km:.3g}'):,g}" for km in np.percentile(mesh.lengths_km(mesh.sides), [0, 50, 100]))
    fewest, most = hop_diameter(mesh)
    return {
        "Mesh": mesh.kind,
        "Nodes": f"{len(mesh):,}" + f", of which {added:,} were added for water that the triangles miss" * bool(added),
        "Triangles": f"{len(mesh.faces):,}",
        "Edges": f"{len(mesh.edges):,} in both directions, of which {2 * len(mesh.long_edges):,} are long-range "
        f"({len(mesh.long_edges) / len(mesh.short_edges):.0%} more than without)",
        "Sides": f"{low} to {high} km, median {median} km",
        "Target": mesh.kind == "coastline" and _against_target(mesh),
        "Angles": f"{(angles >= 30).mean():.2%} of triangles have none under 30°; the smallest is "
        f"{np.abs(angles).min():.1f}°; {(angles <= 0).sum():,} inverted",
        "Basins": _basins(mesh),
        "Left out": describe_basins(mesh.left_out, _LISTED),
        "Diameter": f"{fewest if fewest == most else f'{fewest} to {most}'} hops in the largest basin",
        "Coverage": water is not None and _coverage(mesh, water),
    }


def _against_target(mesh: Mesh) -> str:
    low, median, high = np.percentile(size_ratios(mesh), [5, 50, 95])
    return f"sides are {median:.2f} of their target at the median, and 90% are within {low:.2f} to {high:.2f}"


def _basins(mesh: Mesh) -> str:
    labels = basins(mesh)
    counts, listed = np.bincount(labels), []
    for label, count in enumerate(counts[:_LISTED]):
        nodes = np.flatnonzero(labels == label)
        middle = nodes[(mesh.vectors[nodes] @ mesh.vectors[nodes].sum(axis=0)).argmax()]
        listed.append(f"{count:,} node{'s' * int(count > 1)} around {position(mesh.lat[middle], mesh.lon[middle])}")
    return f"{len(counts):,}: {'; '.join(listed)}{'; …' * (len(counts) > _LISTED)}"


def _coverage(mesh: Mesh, water: Points) -> str:
    inside = locate(water.vectors, mesh.vectors[mesh.faces])[1] >= -ON_A_SIDE
    text = f"{inside.mean():.2%} of {len(water):,} wet points are in a triangle"
    if not mesh.follows_coast:
        return text
    missed = Reach.of(mesh, Waterways(water)).unserved(np.arange(len(water)))
    return f"{text}; {f'all but {missed.size:,}' if missed.size else 'all'} reach a node within two local sizes"
