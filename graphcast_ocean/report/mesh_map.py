"""A map of a mesh, coloured by size."""

from pathlib import Path
from typing import Any, cast

import matplotlib as mpl
import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.colors import ListedColormap, LogNorm
from matplotlib.figure import Figure
from matplotlib.patches import Circle
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from graphcast_ocean.files import written_whole
from graphcast_ocean.geometry.grid import Grid, Points
from graphcast_ocean.geometry.raster import Raster
from graphcast_ocean.geometry.sphere import KM_PER_DEGREE, wrapped
from graphcast_ocean.geometry.stereographic import Stereographic
from graphcast_ocean.mesh.exporting import unwrapped
from graphcast_ocean.mesh.mesh import Mesh
from graphcast_ocean.mesh.quality import face_sizes

_GROUND: dict[str, Any] = {
    "cmap": ListedColormap(["#cfcac0", "white"]),
    "vmin": 0,
    "vmax": 1,
    "interpolation": "nearest",
}
_ADDED = "#d62728"
_POLAR_LATITUDE = 50
_INCHES = 14


@mpl.rc_context({"font.size": 11, "text.parse_math": False})
def draw_mesh(mesh: Mesh, path: Path, title: str) -> None:
    """Land is grey and water without triangles white; added nodes and their links are red."""
    water = mesh.water if mesh.water is not None else _open_sea(mesh)
    (south, north), (west, east) = box = _box(water.grid)
    stretch = 1 if water.grid.is_periodic else 1 / np.cos(np.deg2rad(min(abs(south + north) / 2, 70)))
    height = float(np.clip(_INCHES * stretch * (north - south) / (east - west), 1.5, 10))
    poles = [pole for pole in (90, -90) if water.grid.is_periodic and (mesh.lat * pole / 90 > _POLAR_LATITUDE).any()]
    heights = [height, *[_INCHES / 2.2] * bool(poles)]
    figure = Figure(figsize=(_INCHES + 1, sum(heights) + 0.8), layout="constrained")
    rows = figure.add_gridspec(len(heights), max(1, len(poles)), height_ratios=heights)
    low, high = np.percentile(face_sizes(mesh), [0.5, 99.5])
    spare = max(1, np.sqrt(2.5 * low / high))
    colours = ScalarMappable(LogNorm(low / spare, high * spare), "viridis")
    _draw_map(main := figure.add_subplot(rows[0, :]), mesh, water, box, colours)
    main.set(aspect=stretch, title=f"{title}: {len(mesh):,} nodes, {len(mesh.faces):,} triangles")
    for column, pole in enumerate(poles):
        _draw_pole(figure.add_subplot(rows[1, column]), mesh, water, pole, colours)
    bar = figure.colorbar(colours, ax=figure.axes, label="Mean side (km)", shrink=0.6, aspect=35, pad=0.015)
    bar.ax.yaxis.set(major_locator=LogLocator(subs=(1, 1.5, 2, 3, 5, 7)), minor_formatter=NullFormatter())
    bar.ax.yaxis.set_major_formatter(FuncFormatter(lambda size, _: f"{size:g}"))
    with written_whole(path) as draft:
        figure.savefig(draft, dpi=170)


def _open_sea(mesh: Mesh) -> Points:
    """For a mesh that comes without a mask: the box round it, with no land."""
    lon = np.sort(mesh.lon % 360)
    gaps = np.diff(lon, append=lon[0] + 360)
    west_east = (lon[(gaps.argmax() + 1) % len(lon)], lon[gaps.argmax()]) if gaps.max() > 30 else (-180, 180)
    return Points.everywhere(Grid.covering((mesh.lat.min(), mesh.lat.max()), west_east, 0, 10_000))


def _box(grid: Grid) -> tuple[tuple[float, float], tuple[float, float]]:
    lat, (west, east) = grid.box
    start = -180 if grid.is_periodic else float(wrapped(np.array(west)))
    return lat, (start, start + east - west)


def _draw_map(
    axes: Axes, mesh: Mesh, water: Points, box: tuple[tuple[float, float], tuple[float, float]], colours: ScalarMappable
) -> None:
    (south, north), (west, east) = box
    lat, lon = np.meshgrid(np.linspace(south, north, 900), np.linspace(west, east, 1800), indexing="ij")
    axes.imshow(
        Raster(water.grid, water.wet).nearest(lat, lon), origin="lower", extent=(west, east, south, north), **_GROUND
    )
    corners, links = unwrapped(mesh, mesh.faces), unwrapped(mesh, mesh.links)
    for turn in ([-360, 0], [0, 0], [360, 0]):
        lon = corners[..., 0] + turn[0]
        shown = (lon.max(axis=1) > west) & (lon.min(axis=1) < east) & (np.ptp(lon, axis=1) < 180)
        km_per_point = (east - west) * KM_PER_DEGREE / (72 * _INCHES)
        _draw_triangles(axes, corners[shown] + turn, face_sizes(mesh)[shown], km_per_point, colours)
        _draw_additions(axes, np.c_[wrapped(mesh.lon), mesh.lat][mesh.is_added] + turn, links + turn)
    axes.set(xlim=(west, east), ylim=(south, north))
    for axis, (positive, negative) in ((axes.xaxis, "EW"), (axes.yaxis, "NS")):
        axis.set_major_locator(MaxNLocator(8, steps=[1, 2, 3, 6, 10]))
        axis.set_major_formatter(
            FuncFormatter(lambda value, _, a=positive, b=negative: _degrees((value + 180) % 360 - 180, a, b))
        )


def _degrees(value: float, positive: str, negative: str) -> str:
    return f"{abs(value):g}°{'' if value % 180 == 0 else positive if value > 0 else negative}"


def _draw_pole(axes: Axes, mesh: Mesh, water: Points, pole: int, colours: ScalarMappable) -> None:
    plane, side = Stereographic(pole, 0), np.sign(pole)
    radius = float(np.linalg.norm(plane.project(np.array(side * _POLAR_LATITUDE), np.array(0.0))))
    pixels = np.stack(np.meshgrid(*[np.linspace(-radius, radius, 800)] * 2), axis=-1)
    ground = Raster(water.grid, water.wet, 0).nearest(*plane.lat_lon(pixels))
    axes.imshow(ground, origin="lower", extent=(-radius, radius, -radius, radius), **_GROUND)
    xy, is_near = plane.project(mesh.lat, mesh.lon), side * mesh.lat > _POLAR_LATITUDE
    shown = is_near[mesh.faces].any(axis=1)
    _draw_triangles(axes, xy[mesh.faces[shown]], face_sizes(mesh)[shown], 4.4 * radius / (72 * _INCHES), colours)
    _draw_additions(axes, xy[is_near & mesh.is_added], xy[mesh.links[is_near[mesh.links].any(axis=1)]])
    for artist in (*axes.images, *axes.collections):
        artist.set_clip_path(Circle((0, 0), radius, transform=axes.transData))
    axes.set(
        xlim=(-radius, radius),
        ylim=(-radius, radius),
        title=f"Poleward of {_degrees(side * _POLAR_LATITUDE, 'N', 'S')}",
    )
    axes.set_axis_off()


def _draw_triangles(
    axes: Axes,
    corners: Float[np.ndarray, "face 3 2"],
    sizes: Float[np.ndarray, "face"],
    km_per_point: float,
    colours: ScalarMappable,
) -> None:
    """Lines thin out with the triangles, so that fine parts keep their colour."""
    widths = np.minimum(0.04 * sizes / km_per_point, 0.4)
    axes.add_collection(
        PolyCollection(
            cast(Any, corners),
            facecolors=colours.to_rgba(sizes),
            edgecolors="#111111",
            linewidths=widths,
            rasterized=True,
        )
    )


def _draw_additions(axes: Axes, nodes: Float[np.ndarray, "added 2"], links: Float[np.ndarray, "link 2 2"]) -> None:
    axes.add_collection(LineCollection(list(links), colors=_ADDED, linewidths=0.6))
    axes.scatter(nodes[:, 0], nodes[:, 1], s=3, color=_ADDED, linewidths=0)
