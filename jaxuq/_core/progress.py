"""A progress bar that appears only once a job has proved to be long."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from .cluster import rank

_QUIET_SECONDS = 2.0


@contextmanager
def progress_bar(label: str, total: int, show: bool | None) -> Iterator[Callable[[int], None]]:
    """Yields `advance(steps)`. With `show=None` it draws only on a terminal or in a notebook."""
    show = show if rank() == 0 else False
    start = time.monotonic()
    done = 0
    bar = None

    def advance(steps: int) -> None:
        nonlocal done, bar
        done += steps
        if bar is None and (show or (show is None and time.monotonic() - start > _QUIET_SECONDS)):
            from rich.console import Console
            from rich.progress import Progress

            console = Console(stderr=True)
            hidden = not (show or console.is_terminal or console.is_jupyter)
            bar = stack.enter_context(Progress(console=console, disable=hidden))
            bar.add_task(label, total=total)
        if bar is not None:
            bar.update(bar.task_ids[0], completed=done)

    with ExitStack() as stack:
        yield advance
