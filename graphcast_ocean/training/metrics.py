"""`metrics.jsonl` and TensorBoard."""

import json
from pathlib import Path
from typing import Any

from tensorboardX import SummaryWriter

from graphcast_ocean.files import write_text

METRICS = "metrics.jsonl"


def read_metrics(folder: Path) -> list[dict[str, Any]]:
    """Without a last line that a kill has cut short."""
    path = folder / METRICS
    lines = path.read_text(encoding="utf-8").splitlines(keepends=True) if path.is_file() else []
    return [json.loads(line) for line in lines if line.endswith("\n")]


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
