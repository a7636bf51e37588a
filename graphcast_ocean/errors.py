"""The one exception that stands for a mistake in what the user gave."""

from collections.abc import Iterable
from difflib import get_close_matches


class UserError(ValueError):
    """A problem that the user can put right. The command line prints it without a traceback."""


def nearest_names(name: str, known: Iterable[str]) -> str:
    """The known names that most resemble `name`, quoted for a message."""
    known = list(known)
    nearest = get_close_matches(name, known, cutoff=0.6) or get_close_matches(name, known, n=5, cutoff=0)
    return ", ".join(f'"{match}"' for match in nearest) or "none"
