"""Progress bars in a notebook's cell. They are plain HTML, so they need no widgets."""

import time
from collections.abc import Mapping
from html import escape
from importlib import import_module
from typing import Any

SECONDS_BETWEEN_UPDATES = 0.5
"""The shortest time between redraws. Jupyter drops output from a kernel that sends too much."""


class NotebookBars:
    def __init__(self) -> None:
        self._handle: Any = None
        self._shown = -SECONDS_BETWEEN_UPDATES

    def show(
        self, counts: Mapping[str, tuple[int, int]], note: str = "", *, at_once: bool = False
    ) -> None:
        """Draw the progress bars. `counts` maps each bar's name to its finished and total steps."""
        if not at_once and time.monotonic() - self._shown < SECONDS_BETWEEN_UPDATES:
            return
        lines = [
            f'<progress value="{done}" max="{total}"></progress> {escape(name)} {done}/{total}'
            for name, (done, total) in counts.items()
            if total
        ]
        content = {"text/html": "<br>".join([*lines, *filter(None, [escape(note)])])}
        if self._handle is None:
            self._handle = import_module("IPython.display").display(
                content, raw=True, display_id=True
            )
        else:
            self._handle.update(content, raw=True)
        self._shown = time.monotonic()
