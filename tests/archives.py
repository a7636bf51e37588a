"""Small stores with the names, types, chunking and quirks of ARCO-OCEAN, ERA5's archives and OceanBench's inputs."""

import numpy as np
import pandas as pd
import xarray as xr
import zarr
from numcodecs import Blosc

from graphcast_ocean.data.sample_ocean import ARCO_DEPTHS, sample_ocean
from tests.helpers import REFERENCE


def arco_ocean(path, resolution=15, days=8):
    data, random = sample_ocean(resolution, days, tuple(ARCO_DEPTHS)), np.random.default_rng(0)
    sea, noise = (
        data.glorys_mask[0].drop_vars(["level", "depth"]),
        data["10u"].copy(data=random.random(data["10u"].shape, "f4")).drop_attrs(),
    )
    sizes = {"2d": 280, "sp": 1e5, "ssrd": 1e7, "strd": 3e7, "tp": 0.01, "i10fg": 9, "mlotst": 50}
    data = data.assign({name: size * (1 + 0.1 * noise) for name, size in sizes.items()})
    data = data.assign({name: (data.siconc * noise).where(data.siconc > 0) for name in ("sithick", "usi", "vsi")})
    data = data.assign(
        siconc=data.siconc.where(data.siconc > 0), dis24=(100 * noise).where(~sea), mwd=(360 * noise).where(sea)
    )
    data = data.assign(z=0 * noise, lsm=0 * noise + ~sea, waverys_mask=sea, glofas_mask=~sea)
    # Finite values outside the mask, and a range left over from packing.
    data["thetao"] = data.thetao.fillna(4.0).assign_attrs(valid_min=-32766, valid_max=21306)
    data["so"].values[:, -1] = 34.7
    encoding = {
        name: {"chunks": (1, *array.shape[1:]), "compressors": Blosc("lz4", 1), "dtype": "float32"}
        for name, array in data.items()
        if "time" in array.dims
    }
    data.drop_encoding().to_zarr(path, zarr_format=2, encoding=encoding)


def era5(path, layout):
    """`layout` is "64x32", "240x121", "1440x721" or "hourly". Each keeps its axes' order and direction."""
    hourly, random = layout == "hourly", np.random.default_rng(0)
    lat = np.arange(-75.0, 90, 30) if layout == "64x32" else np.linspace(-90, 90, 31 if layout == "1440x721" else 7)
    coords = {
        "time": pd.date_range("2000-01-01", periods=48 if hourly else 14, freq="h" if hourly else "6h"),
        "level": [50, 250, 500, 850, 1000],
        "latitude": lat[::-1].astype("f4") if layout in ("hourly", "1440x721") else lat,
        "longitude": np.arange(0, 360, lat[1] - lat[0]),
    }
    across = ("latitude", "longitude") if layout in ("hourly", "1440x721") else ("longitude", "latitude")
    mean, spread = (xr.load_dataset(REFERENCE / f"{name}_by_level.nc") for name in ("mean", "stddev"))
    data = xr.Dataset(coords=coords)
    for name in (name for name in mean if "progress" not in name and (hourly or "toa" not in name)):
        static = name in ("geopotential_at_surface", "land_sea_mask") and not hourly
        dims = (*["time"] * (not static), *mean[name].dims, *across)
        centre, size = (
            table[name].reindex(level=data.level, method="nearest") if table[name].dims else table[name]
            for table in (mean, spread)
        )
        noise = xr.DataArray(random.normal(size=[data.sizes[dim] for dim in dims]), dims=dims)
        data[name] = (noise * size + centre).astype("f4")
        if not static:
            data[name].encoding["chunks"] = ({"64x32": 100, "240x121": 8}.get(layout, 1), *data[name].shape[1:])
    if hourly:
        data = data.rename(total_precipitation_6hr="total_precipitation")
        data = data.reindex(time=pd.date_range("1999-12-30", "2000-01-09", freq="h"))
        data.attrs = {"valid_time_start": "2000-01-01", "valid_time_stop": "2000-01-02"}
    data.to_zarr(path, zarr_format=2)


IFS_NAMES = {
    "2t": "sotemair", "2d": "sotemhum", "10u": "sowinu10", "10v": "sowinv10", "sp": "sp",
    "ssrd": "sosudosw", "strd": "sosudolw", "tp": "sowaprec",
}  # fmt: skip


def _finer(data, lat, lon):
    """Each cell as 3 × 3, so that averaging gives the cell's value back."""
    turned = (np.asarray(lon) + 180 / len(data.lon)) % 360 - 180 / len(data.lon)
    return data.sel(lat=lat, lon=turned, method="nearest").assign_coords(lat=lat, lon=lon).drop_encoding()


def _grouped(dataset, path, **encoding):
    for name, array in dataset.items():
        chunks = (*[1] * (array.ndim - 2), *array.shape[-2:])
        encodings = {name: {"chunks": chunks, "dtype": "f4", **encoding}}
        dataset[[name]].to_zarr(path, group=name, mode="a", zarr_format=2, consolidated=False, encoding=encodings)
    zarr.consolidate_metadata(path)


def glo12(folder, state, wednesday):
    """The nowcast of one week, from daily frames in ARCO-OCEAN's layout that end on the day before."""
    third = np.float32(120 / len(state.lon))
    week = state[["thetao", "so", "uo", "vo", "zos"]].swap_dims(level="depth").drop_vars("level")
    week = _finer(week, np.arange(-80, 91, third, "f4"), np.arange(-180, 180, third, "f4"))
    week = week.reindex(depth=np.sort(np.float32([*week.depth, 1.541375, 5727.917])), method="nearest")
    noons = pd.date_range(end=pd.Timestamp(wednesday) - pd.Timedelta(hours=12), periods=week.sizes["time"])
    week = week.assign_coords(time=noons).rename(lat="latitude", lon="longitude")
    week.time.encoding["units"] = "hours since 1950-01-01"
    _grouped(week, folder / f"glo12_rg_1d-m_nwct_R{pd.Timestamp(wednesday):%Y%m%d}.zarr", _FillValue=9.96921e36)


def ifs(folder, forcing, tuesday):
    """One forecast, from ten daily frames in ARCO-OCEAN's names and units of which the first is the Tuesday's."""
    third = 120 / len(forcing.lon)
    days = forcing[list(IFS_NAMES)].drop_attrs()
    days = days.assign(ssrd=days.ssrd / 86400, strd=days.strd / 86400, tp=days.tp * 1000 / 86400).rename(IFS_NAMES)
    days = _finer(
        days.assign(somslpre=days.sp, strd=days.sosudolw + 3), np.arange(90, -91, -third), np.arange(0, 360, third)
    )
    days = days.rename(time="lead_day_index").assign_coords(lead_day_index=np.arange(10))
    days = days.expand_dims(first_day_datetime=[pd.Timestamp(tuesday)])
    _grouped(days, folder / f"ifs_forcing_rg_forecasts_R{pd.Timestamp(tuesday):%Y%m%d}.zarr")
