"""A progress bar that appears on a terminal once a run has proved long."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from controlplane.cli.simulation.tables import duration

_AFTER, _EVERY = 1.0, 0.1  # seconds


@contextmanager
def progress_bar() -> Iterator[Callable[[int, int, float], None] | None]:
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

    columns = "Simulating", BarColumn(), MofNCompleteColumn(), "jobs started by {task.description}", TimeElapsedColumn()
    bar = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
    task, due = bar.add_task(""), time.monotonic() + _AFTER
    with ExitStack() as stack:

        def update(started: int, jobs: int, seconds: float) -> None:
            nonlocal due
            if time.monotonic() >= due:
                due = time.monotonic() + _EVERY
                bar.update(task, completed=started, total=jobs, description=duration(seconds))
                if not bar.live.is_started:
                    stack.enter_context(bar)

        yield update
