"""`metrics.jsonl` and TensorBoard."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from tensorboardX import SummaryWriter

from graphcast_ocean.files import write_text

METRICS = "metrics.jsonl"


def read_metrics(folder: Path) -> list[dict[str, Any]]:
    """Without the lines that a kill or a full disk has cut short."""
    path = folder / METRICS
    lines = []
    for line in path.read_bytes().splitlines() if path.is_file() else ():
        with suppress(ValueError):
            lines.append(json.loads(line))
    return lines


class MetricsLog:
    def __init__(self, folder: Path, resumed_step: int) -> None:
        """Steps after `resumed_step` are about to be taken again, so their lines go."""
        kept = [json.dumps(line) + "\n" for line in read_metrics(folder) if line["step"] <= resumed_step]
        write_text(folder / METRICS, "".join(kept))
        self._file = (folder / METRICS).open("a", encoding="utf-8", buffering=1)
        self._board = SummaryWriter(str(folder / "tensorboard"), purge_step=resumed_step + 1)

    def write(self, step: int, values: dict[str, float]) -> None:
        self._file.write(json.dumps({"step": step, **values}) + "\n")
        for name, value in values.items():
            self._board.add_scalar(name, value, step)

    def close(self) -> None:
        self._file.close()
        self._board.close()
