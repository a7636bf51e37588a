from pathlib import Path
from typing import Annotated

from typer import Option


def demo(
    out: Annotated[Path, Option(help="The folder for the data, the run and the report.")] = Path("demo"),
    steps: Annotated[int, Option(min=1, help="Training steps.")] = 800,
) -> None:
    """Simulate a small ocean, train on it, forecast and write a report."""
    from graphcast_ocean.workflows import demo

    print(f"Open {demo.demo(out, steps)}")
