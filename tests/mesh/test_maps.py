"""Coasts from files as people have them."""

import numpy as np
import pyogrio.raw
import pyproj
import pytest
import rasterio
import shapely
import xarray as xr

from graphcast_ocean import UserError, make_mesh
from graphcast_ocean.data.sources import Region
from graphcast_ocean.mesh.cache import cached_mesh
from graphcast_ocean.mesh.coast import find_water
from graphcast_ocean.mesh.maps import is_marked
from graphcast_ocean.mesh.parts import CoastFile
from graphcast_ocean.mesh.recipe import MeshSettings
from tests.mesh import oracles
from tests.mesh.seas import build, world

FIJI = Region(lat=(-25, -10), lon=(170, -170))
ISLAND = shapely.box(176, -20, 183, -15).segmentize(0.1)
MERCATOR = "+proj=merc +lon_0=180 +units=km +datum=WGS84"


def water_of(file, holds="land", region=FIJI, size=84, **settings):
    return find_water(CoastFile(file=str(file), holds=holds, **settings), region, None, [size], None)


def is_island(grid):
    lat, lon = grid.centres
    return (np.abs(lat + 17.5) < 2.5) & (np.abs(lon % 360 - 179.5) < 3.5)


def write_shapes(path, shapes, crs="EPSG:4326", **options):
    pyogrio.raw.write(
        path, shapely.to_wkb(np.array(shapes)), [], [], geometry_type=shapes[0].geom_type, crs=crs, **options
    )
    return path


def projected(shape, crs):
    return shapely.transform(shape, pyproj.Transformer.from_crs(4326, crs, always_xy=True).transform, interleaved=False)


@pytest.mark.parametrize(
    ("name", "shapes", "crs"),
    [
        ("past_180.gpkg", [ISLAND], "EPSG:4326"),
        ("split.geojson", [shapely.box(176, -20, 180, -15), shapely.box(-180, -20, -177, -15)], "EPSG:4326"),
        ("mercator.shp", [projected(ISLAND, "EPSG:3832")], "EPSG:3832"),
        ("polar.fgb", [projected(ISLAND, "EPSG:3031")], "EPSG:3031"),
        ("overlapping.gpkg", [shapely.MultiPolygon([ISLAND, shapely.box(177, -19, 179, -16)])], "EPSG:4326"),
    ],
)
def test_polygons_on_the_date_line_give_one_mask_in_any_format_and_system(tmp_path, name, shapes, crs):
    water = water_of(write_shapes(tmp_path / name, shapes, crs))
    np.testing.assert_array_equal(water.wet, ~is_island(water.grid))


def test_ocean_polygons_set_the_region_and_a_bow_tie_is_repaired(tmp_path, messages):
    tie = shapely.Polygon([(0, 0), (10, 6), (10, 0), (0, 6)])
    water = water_of(write_shapes(tmp_path / "tie.gpkg", [tie]), "ocean", region=None)
    assert water.wet.mean() == pytest.approx(0.5, abs=0.02) and "Repaired 1 invalid" in messages.text
    np.testing.assert_allclose(water.grid.box, [(0, 6), (0, 10)], atol=1e-9)


def test_a_file_with_no_system_names_the_setting_that_supplies_it(tmp_path):
    file = write_shapes(tmp_path / "land.shp", [projected(ISLAND, "EPSG:3832")], "EPSG:3832")
    file.with_suffix(".prj").unlink()
    for crs, message in ((None, "Set mesh.coast.crs"), ("EPSG:4326", "said to be in degrees"), ("x", "cannot use")):
        with pytest.raises(UserError, match=message):
            water_of(file, crs=crs)
    water = water_of(file, crs="EPSG:3832")
    np.testing.assert_array_equal(water.wet, ~is_island(water.grid))


def test_lines_layers_and_rubbish_are_refused_by_name(tmp_path):
    with pytest.raises(UserError, match="holds no polygons"):
        water_of(
            write_shapes(
                tmp_path / "lines.gpkg",
                [ISLAND.exterior.simplify(1).boundary.union(shapely.LineString([(0, 0), (1, 1)]))],
            )
        )
    for layer in ("a", "b"):
        write_shapes(tmp_path / "two.gpkg", [ISLAND], layer=layer)
    with pytest.raises(UserError, match=r"mesh.coast.variable .*: a, b"):
        water_of(tmp_path / "two.gpkg")
    assert not water_of(tmp_path / "two.gpkg", variable="b").wet.all()
    (tmp_path / "rubbish.tif").write_bytes(b"\0" * 99)
    with pytest.raises(UserError, match="cannot read"):
        water_of(tmp_path / "rubbish.tif")


def mercator_relief():
    x, y = np.arange(-1200, 1200, 4.0) + 2, np.arange(-1000, -3000, -4.0) - 2
    lon, lat = pyproj.Proj(MERCATOR)(*np.meshgrid(x, y), inverse=True)
    return x, y, np.where((np.abs(lat + 17.5) < 2.5) & (np.abs(lon % 360 - 179.5) < 3.5), 50, -3000).astype(np.int16)


def write_tiff(path, values, place, crs):
    with rasterio.open(path, "w", "GTiff", *values.shape[::-1], 1, crs, place, values.dtype) as file:
        file.write(values, 1)
    return path


def test_a_projected_raster_gives_the_same_mask_as_geotiff_and_as_netcdf(tmp_path):
    x, y, relief = mercator_relief()
    place = rasterio.Affine(4, 0, -1200, 0, -4, -1000)
    axes = {
        name: (name, axis, {"standard_name": f"projection_{name}_coordinate", "units": "km"})
        for name, axis in (("x", x), ("y", y))
    }
    variables = {"z": (("y", "x"), relief, {"grid_mapping": "crs"}), "crs": ((), 0, pyproj.CRS(MERCATOR).to_cf())}
    xr.Dataset(variables, axes).to_netcdf(tmp_path / "relief.nc")
    for file in (write_tiff(tmp_path / "relief.tif", relief, place, MERCATOR), tmp_path / "relief.nc"):
        water = water_of(file, "elevation")
        np.testing.assert_array_equal(water.wet, ~is_island(water.grid))
    west, east = water_of(tmp_path / "relief.tif", "elevation", region=None).grid.box[1]
    assert (west, east) == pytest.approx((169.2, 190.8), abs=0.1)
    with pytest.raises(UserError, match=r"Set mesh\.coast\.crs"):
        water_of(write_tiff(tmp_path / "bare.tif", relief, place, None), "elevation")


def test_one_mask_gives_one_mesh_whatever_the_order_of_its_axes_and_its_format(tmp_path):
    sea = world(4)
    mask = xr.DataArray(sea.wet.astype("i1"), {"lat": sea.grid.lat, "lon": sea.grid.lon}, name="mask")
    turned = mask.assign_coords(lon=(mask.lon + 180) % 360 - 180).sortby("lon")[::-1]
    turned.T.to_netcdf(tmp_path / "ocean.nc")
    write_tiff(tmp_path / "land.tif", 1 - turned.values, rasterio.Affine(4, 0, -182, 0, -4, 92), "EPSG:4326")
    expected = build(sea, size=900, smallest_basin=0)
    for name in ("ocean.nc", "land.tif"):
        mesh = build(size=900, smallest_basin=0, coast={"file": str(tmp_path / name), "holds": name.split(".")[0]})
        np.testing.assert_allclose(mesh.vectors, expected.vectors, atol=1e-12)
        np.testing.assert_array_equal(mesh.edges, expected.edges)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("etopo20.cdf", {"holds": "elevation"}),
        ("levitus_climatology.cdf", {"holds": "ocean", "variable": "TEMP"}),
        ("ne_110m_ocean.shp", {"holds": "ocean"}),
        ("ne_50m_land.shp", {"holds": "land"}),
    ],
)
def test_real_coasts_agree_with_the_built_in_one(real_data, name, settings):
    water, expected = water_of(real_data / "geography" / name, region=None, size=200, **settings), world(2)
    cells = water.grid.cells_at(*(axis[8:-1].ravel() for axis in expected.grid.centres))
    assert water.grid.is_periodic and (water.wet.ravel()[cells] == expected.wet[8:-1].ravel()).mean() > 0.96


def test_fine_polygons_are_meshed_with_their_islands(real_data):
    coast = {"file": str(real_data / "geography/ne_10m_land.shp"), "holds": "land"}
    mesh = build(size=6, coast=coast, region={"lat": [35.5, 36.5], "lon": [13.7, 15]})
    assert oracles.is_well_shaped(mesh) and oracles.node_at(mesh, (35.88, 14.44))[1] > 3
    assert len(mesh) - len(mesh.sides) + len(mesh.faces) <= 0


@pytest.mark.parametrize(
    ("values", "marked"),
    [
        ([0, 255, np.nan], [False, True, False]),
        ([0.2, 1.001, np.nan], [False, True, False]),
        ([-1.8, 0.3, 4], [True, True, True]),
        ([-1.8, 0, np.nan], [True, True, False]),
    ],
)
def test_a_mask_is_told_from_a_field_by_its_values(values, marked):
    np.testing.assert_array_equal(is_marked(np.array(values)), marked)


def test_depths_must_cover_the_water(tmp_path):
    depths = xr.DataArray(np.ones((9, 9)), {"lat": np.linspace(-25, -20, 9), "lon": np.linspace(170, 175, 9)})
    depths.to_dataset(name="depth").to_netcdf(tmp_path / "depth.nc")
    field = {"criterion": "depth", "between": [0, 9], "sizes": [100, 200]}
    with pytest.raises(UserError, match=r"leaves out 9\d% of the water"):
        make_mesh({"region": FIJI, "fields": [field], "bathymetry": {"file": tmp_path / "depth.nc", "holds": "depth"}})


def test_a_mesh_is_made_again_only_if_its_coast_has_changed(tmp_path, monkeypatch):
    file = write_shapes(tmp_path / "land.shp", [ISLAND])
    recipe = MeshSettings.parse({"size": 150, "coast": {"file": file, "holds": "land"}})
    points, built, build = water_of(file, size=150), [], MeshSettings.build
    monkeypatch.setattr(MeshSettings, "build", lambda *given: built.append(1) or build(*given))
    first, second = cached_mesh(recipe, points), cached_mesh(recipe, points)
    assert len(built) == 1
    np.testing.assert_array_equal(first.vectors[first.edges], second.vectors[second.edges])
    file.with_suffix(".prj").touch()
    cached_mesh(recipe, points)
    assert len(built) == 2
