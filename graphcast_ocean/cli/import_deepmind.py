from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def import_deepmind(
    params: Annotated[Path, Argument(help="One of DeepMind's GraphCast checkpoints (.npz).")],
    stats: Annotated[Path, Option(help="The folder with their three *_by_level.nc files.")],
    out: Annotated[Path, Option(help="The run folder to write.")],
) -> None:
    """Turn a DeepMind checkpoint into a run that can forecast and be fine-tuned."""
    from graphcast_ocean.model import deepmind

    deepmind.import_deepmind(params, stats, out)
    print(f"Imported {out}")
