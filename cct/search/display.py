"""The live progress display. Without a terminal, it prints a line now and then."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

from rich.console import Group
from rich.live import Live
from rich.text import Text

from cct.analysis.wording import describe_edit
from cct.progress import console, new_progress
from cct.search.plan import Plan

SECONDS_BETWEEN_LINES = 15.0
SECONDS_BETWEEN_UPDATES = 0.5


def _best_so_far(plan: Plan) -> str:
    rule = plan.standing.rule
    best = next(iter(plan.standing.shortlist(None)), None)
    if best is None:
        return "Best so far: none yet"
    figures = ", ".join(f"{metric} {best.value(metric):.3f}" for metric in rule.objectives)
    edit = describe_edit(list(best.suppress), best.config.params)
    return f"Best so far: validation {figures}, suppressing {edit}"


def _progress(plans: list[Plan]) -> dict[str, tuple[int, int]]:
    sums: dict[str, tuple[int, int]] = {}
    for name, (done, total) in (item for plan in plans for item in plan.progress().items()):
        before = sums.get(name, (0, 0))
        sums[name] = (before[0] + done, before[1] + total)
    return sums


@contextmanager
def live_display(plans: list[Plan]) -> Iterator[Callable[[], None]]:
    """Yields a function that brings the display up to date, and is cheap to call often."""
    bars, best = new_progress(), Text(no_wrap=False, overflow="fold")
    rows = {name: bars.add_task(name) for name in _progress(plans)}
    interval = SECONDS_BETWEEN_UPDATES if console.is_terminal else SECONDS_BETWEEN_LINES
    shown = time.monotonic()

    def show() -> None:
        counts = _progress(plans)
        best.plain = _best_so_far(plans[0]) if len(plans) == 1 else f"Over {len(plans)} sweeps"
        for name, (done, total) in counts.items():
            bars.update(rows[name], completed=done, total=total)
        if not console.is_terminal:
            console.print(
                ", ".join(f"{name} {done}/{total}" for name, (done, total) in counts.items())
                + f". {best.plain}"
            )

    def update() -> None:
        nonlocal shown
        if time.monotonic() - shown >= interval:
            show()
            shown = time.monotonic()

    live = Live(Group(bars, best), console=console, redirect_stdout=False, refresh_per_second=2)
    with live if console.is_terminal else nullcontext():
        show()
        yield update
        show()
