"""Small stores with the names, types, chunking and quirks of ARCO-OCEAN and of ERA5's public archives."""

import numpy as np
import pandas as pd
import xarray as xr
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
