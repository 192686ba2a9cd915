"""Prints messages and progress bars to standard error, leaving standard output for results."""

import re
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    ProgressColumn,
    TextColumn,
    TimeElapsedColumn,
    TimeRemainingColumn,
)
from rich.text import Text

from cct.core.errors import InputWarning
from cct.core.notebook_bars import NotebookBars

LOG_SECONDS = 30.0
"""Without a terminal, progress is a line this often, which keeps a log readable."""

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """Escape terminal control characters in `text`."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


def duration(seconds: float) -> str:
    """Format a time estimate coarsely, moving to the next unit at 100 seconds or 100 minutes."""
    if seconds < 100:
        return f"{max(5, 5 * round(seconds / 5))} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


class TextConsole(Console):
    """A console that never reads users' labels and paths as markup or control codes."""

    def __init__(self, **options: Any) -> None:
        super().__init__(markup=False, highlight=False, emoji=False, soft_wrap=True, **options)

    def render_str(self, text: str, **options: Any) -> Text:
        return super().render_str(printable(text), **options)


console = TextConsole(stderr=True)


_collected: ContextVar[list[str] | None] = ContextVar("warnings", default=None)


def warn(text: str) -> None:
    console.print(f"Warning: {text}", style="yellow")
    if (collected := _collected.get()) is not None:
        collected.append(text)


@contextmanager
def collecting_warnings() -> Iterator[list[str]]:
    """Yield a list that collects the text of every warning printed inside the block."""
    collected: list[str] = []
    token = _collected.set(collected)
    try:
        yield collected
    finally:
        _collected.reset(token)


def as_python_warnings(texts: Iterable[str], stacklevel: int) -> None:
    for text in dict.fromkeys(texts):
        warnings.warn(printable(text), InputWarning, stacklevel + 1)


@contextmanager
def quiet() -> Iterator[None]:
    before, console.quiet = console.quiet, True
    try:
        yield
    finally:
        console.quiet = before


def new_progress(*more: ProgressColumn) -> Progress:
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
    )
    return Progress(*columns, *more, console=console, redirect_stdout=False, refresh_per_second=4)


@contextmanager
def progress_bar(description: str, total: int) -> Iterator[Callable[[int], None]]:
    """Show a progress bar, and yield a function that advances it by a number of steps."""
    if console.quiet:
        yield lambda _: None
    elif console.is_jupyter:
        bars, finished = NotebookBars(), 0

        def advance(done: int) -> None:
            nonlocal finished
            finished += done
            bars.show({description: (finished, total)}, at_once=finished >= total)

        advance(0)
        yield advance
    else:
        with new_progress(TimeRemainingColumn()) as progress:
            task = progress.add_task(description, total=total)
            started = logged = time.monotonic()

            def advance_and_log(done: int) -> None:
                nonlocal logged
                progress.advance(task, done)
                now, count = time.monotonic(), progress.tasks[0].completed
                # A log gets no live bar, and would stay silent until the end.
                if not console.is_terminal and now - logged >= LOG_SECONDS and 0 < count < total:
                    logged, left = now, duration((now - started) * (total / count - 1))
                    console.print(f"{description.strip()}: {count:.0f}/{total}, about {left} left")

            yield advance_and_log
