"""The live progress display. Without a terminal, it prints a line at regular intervals."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

from rich.console import Group
from rich.live import Live
from rich.text import Text

from cct.core.console import console, duration, new_progress, printable
from cct.core.notebook_bars import NotebookBars
from cct.report.sweep_report import SweepReport
from cct.run.time_left import TimeLeft
from cct.search.trial_queue import TrialQueue

SECONDS_BETWEEN_LINES = 15.0
"""Without a terminal each update is a new line, and a log should stay readable."""
SECONDS_BETWEEN_UPDATES = 0.5
"""An update ranks all trials, so doing it more often would slow the driver down."""

SHOWN_STEPS = 2
"""The status line shows the progress of at most this many running trials. More would not fit."""

Counts = dict[str, tuple[int, int]]
"""The numbers of finished and of expected trials in each phase."""


def _best_so_far(queue: TrialQueue, report: type[SweepReport]) -> str:
    best = next(iter(queue.board.shortlist(None)), None)
    if best is None:
        return "Best so far: none yet"
    metrics = queue.policy.front_metrics
    figures = ", ".join(f"{metric} {best.value(metric):.3f}" for metric in metrics)
    edit = report.describe_edit(list(best.suppress), best.recipe.params)
    name = best.runs[0].job.trial_id
    return printable(f"Best so far: {name}, with validation {figures}, suppressing {edit}")


def _steps(queues: list[TrialQueue]) -> list[str]:
    steps = [f"{name} is {step.text}." for queue in queues for name, step in queue.steps.items()]
    return steps[:SHOWN_STEPS]


def _progress(queues: list[TrialQueue]) -> Counts:
    sums = Counts()
    for name, (done, total) in (item for queue in queues for item in queue.progress().items()):
        before = sums.get(name, (0, 0))
        sums[name] = (before[0] + done, before[1] + total)
    return sums


def state_of(
    queues: list[TrialQueue], report: type[SweepReport], clock: TimeLeft
) -> tuple[Counts, str]:
    """Return the progress of each phase, and a line on the time left, long trials and the best."""
    best = _best_so_far(queues[0], report) if len(queues) == 1 else f"Over {len(queues)} sweeps"
    seconds = clock.seconds()
    left = [] if seconds is None else [f"About {duration(seconds)} left."]
    return _progress(queues), " ".join([*left, *_steps(queues), best])


@contextmanager
def live_display(state: Callable[[], tuple[Counts, str]]) -> Iterator[Callable[[], None]]:
    """Yield a function that brings the display up to date, and is cheap to call often."""
    bars, best = new_progress(), Text(no_wrap=False, overflow="fold")
    rows = {name: bars.add_task(name) for name in state()[0]}
    in_cell = NotebookBars() if console.is_jupyter and not console.quiet else None
    is_live = console.is_terminal and not console.is_jupyter and not console.quiet
    interval = SECONDS_BETWEEN_UPDATES if is_live or in_cell else SECONDS_BETWEEN_LINES
    shown = time.monotonic()

    def show() -> None:
        counts, best.plain = state()
        for name, (done, total) in counts.items():
            bars.update(rows[name], completed=done, total=total)
        if in_cell:
            in_cell.show(counts, best.plain, at_once=True)
        elif not is_live:
            console.print(
                ", ".join(f"{name} {done}/{total}" for name, (done, total) in counts.items())
                + f". {best.plain}"
            )

    def update() -> None:
        nonlocal shown
        if time.monotonic() - shown >= interval:
            show()
            shown = time.monotonic()

    live = Live(
        Group(bars, best),
        console=console,
        redirect_stdout=False,
        refresh_per_second=1 / SECONDS_BETWEEN_UPDATES,
    )
    with live if is_live else nullcontext():
        show()
        yield update
        show()
