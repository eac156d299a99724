"""The one exception that stands for a user's mistake."""

from typing import Any, Sequence, Tuple


class KdedgeError(Exception):
    """Says what is wrong, where, and what to do next. The CLI prints it without a traceback and exits with 2."""

    def __reduce__(self) -> Tuple[Any, ...]:
        """A worker's error reaches its parent process, whatever arguments a subclass takes."""
        return KdedgeError, self.args


def some(names: Sequence[str], most: int = 5) -> str:
    """The first few of `names`, for a message."""
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
