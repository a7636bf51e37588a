"""Gmsh and seamsh behind one interface: polygons and a size function in, triangles in the plane out."""

import contextlib
import io
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from jaxtyping import Float, Int

from graphcast_ocean.geometry.stereographic import Stereographic
from graphcast_ocean.mesh.extras import gmsh_session, optional
from graphcast_ocean.mesh.outline import PlaneSize

Triangles = tuple[Float[np.ndarray, "node axis"], Int[np.ndarray, "face 3"]]
_FRONTAL_DELAUNAY = 6
_OPTIONS = {
    "Mesh.Algorithm": _FRONTAL_DELAUNAY,
    "Mesh.MeshSizeFromPoints": 0,
    "Mesh.MeshSizeFromCurvature": 0,
    "Mesh.MeshSizeExtendFromBoundary": 0,
    "Geometry.AutoCoherence": 0,
}
_CORNERS = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])


def with_gmsh(pieces: Sequence[shapely.Polygon], size: PlaneSize, plane: Stereographic) -> Triangles:
    with gmsh_session(_OPTIONS | {"Mesh.LcIntegrationPrecision": 1}) as gmsh:
        geometry = gmsh.model.geo
        for piece in pieces:
            loops = []
            for ring in shapely.get_rings(piece):
                points = [geometry.addPoint(x, y, 0) for x, y in shapely.get_coordinates(ring)[:-1]]
                lines = [geometry.addLine(*ends) for ends in zip(points, [*points[1:], points[0]], strict=True)]
                for line in lines:
                    geometry.mesh.setTransfiniteCurve(line, 2)
                loops.append(geometry.addCurveLoop(lines))
            geometry.addPlaneSurface(loops)
        geometry.synchronize()
        # Gmsh asks for the size at one point at a time, which a table answers much faster than Python.
        squares, view = _size_table(shapely.MultiPolygon(pieces), size), gmsh.view.add("size")
        gmsh.view.addListData(view, "SQ", len(squares), squares.ravel())
        field = gmsh.model.mesh.field.add("PostView")
        gmsh.model.mesh.field.setNumber(field, "ViewTag", view)
        gmsh.model.mesh.field.setAsBackgroundMesh(field)
        gmsh.model.mesh.generate(2)
        gmsh.view.remove(view)
        nodes, faces = triangles_of(gmsh)
    return nodes[:, :2], faces


def _size_table(water: shapely.MultiPolygon, size: PlaneSize) -> Float[np.ndarray, "square x_y_z_size corner"]:
    """The leaves of a quadtree, fine enough in the water to interpolate the size within a few percent."""
    shapely.prepare(water)
    low, high = np.reshape(water.bounds, (2, 2))
    side, leaves = 1.02 * (high - low).max(), []
    origins = ((low + high - side) / 2)[None]
    while len(origins):
        corners = origins[:, None] + side * _CORNERS
        values, middle = size(corners.reshape(-1, 2)).reshape(-1, 4), size(origins + side / 2)
        smallest = np.minimum(values.min(axis=1), middle)
        is_uneven = np.abs(values.mean(axis=1) / middle - 1) > 0.03
        splits = side > np.where(is_uneven, 0.7, 2) * smallest
        splits[splits] = shapely.intersects(water, shapely.box(*origins[splits].T, *(origins[splits] + side).T))
        leaves.append(np.stack([corners[..., 0], corners[..., 1], 0 * values, values], axis=1)[~splits])
        side /= 2
        origins = (origins[splits, None] + side * _CORNERS).reshape(-1, 2)
    return np.concatenate(leaves)


def with_seamsh(pieces: Sequence[shapely.Polygon], size: PlaneSize, plane: Stereographic) -> Triangles:
    """One piece at a time, since seamsh takes every ring but the largest for an island."""
    with (
        # seamsh closes Gmsh itself when the program ends, and fails if that has been done.
        gmsh_session(_OPTIONS, close=False) as gmsh,
        tempfile.TemporaryDirectory() as folder,
        # It also prints its progress, and asks for a nightly build of Gmsh.
        contextlib.redirect_stdout(io.StringIO()),
        warnings.catch_warnings(action="ignore"),
    ):
        seamsh, system = optional("seamsh"), optional("osgeo.osr").SpatialReference()
        system.ImportFromProj4(plane.definition)
        all_nodes, all_faces, count = [], [], 0
        for piece in pieces:
            domain, file = seamsh.geometry.Domain(system), str(Path(folder, "piece.msh"))
            for ring in shapely.get_rings(piece):
                straight = seamsh.geometry.CurveType.STRICTPOLYLINE
                domain.add_boundary_curve(shapely.get_coordinates(ring), "coast", system, straight)
            # Gradation is limited already, and the plane adds to it: its own limit must not bind.
            seamsh.gmsh.mesh(domain, file, lambda xy, _: size(xy[:, :2]), smoothness=3, binary=True)
            gmsh.model.add("piece")
            gmsh.merge(file)
            nodes, faces = triangles_of(gmsh)
            gmsh.model.remove()
            all_nodes.append(nodes[:, :2])
            all_faces.append(faces + count)
            count += len(nodes)
    return np.concatenate(all_nodes), np.concatenate(all_faces)


def triangles_of(gmsh: Any) -> Triangles:
    """Of the current model. Quadrangles are cut in two, and elements of higher order give their corners."""
    tags, coordinates, _ = gmsh.model.mesh.getNodes()
    faces = [np.empty((0, 3), tags.dtype)]
    for kind, _, nodes in zip(*gmsh.model.mesh.getElements(2), strict=True):
        *_, per_element, _, corners = gmsh.model.mesh.getElementProperties(kind)
        faces += [nodes.reshape(-1, per_element)[:, [0, corner - 1, corner]] for corner in range(2, corners)]
    order = np.argsort(tags)
    return coordinates.reshape(-1, 3)[order], np.searchsorted(tags[order], np.concatenate(faces))


TRIANGULATORS = {"gmsh": with_gmsh, "seamsh": with_seamsh}
