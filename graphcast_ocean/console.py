"""Messages and progress bars, on standard error."""

import logging
from collections.abc import Iterable, Iterator
from typing import TypeVar

from rich import progress
from rich.console import Console

Item = TypeVar("Item")

console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
log = logging.getLogger("graphcast_ocean")


class _ConsoleHandler(logging.Handler):
    """Prints through the console, so that messages do not tear a progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        console.print(record.getMessage(), style="yellow" if record.levelno >= logging.WARNING else None)


log.addHandler(_ConsoleHandler())
log.setLevel(logging.INFO)
log.propagate = False


def progress_bar() -> progress.Progress:
    """A bar with the time left. It is drawn only where somebody watches: a terminal or a notebook."""
    return progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
        console=console,
        transient=True,
        refresh_per_second=2,
        disable=not (console.is_terminal or console.is_jupyter) or not log.isEnabledFor(logging.INFO),
    )


def tracked(items: Iterable[Item], total: int, description: str) -> Iterator[Item]:
    with progress_bar() as bar:
        yield from bar.track(items, total=total, description=description)
