"""Drawing a table of numbers as a bar chart or a line chart."""

import math
import warnings
from dataclasses import dataclass
from io import BytesIO
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    from matplotlib.axes import Axes

PANELS_IN_A_ROW = 3
"""With more subplots side by side, their text would be too small in the HTML report."""
MOST_PANELS, MOST_SERIES = 12, 20
"""A chart with more panels or series would be unreadable. The CSV beside it has every number."""
_STYLE: Any = {
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 9,
}
_MARKERS = "os^vD"
_WIDER_FONTS = (
    "Noto Sans CJK JP",
    "WenQuanYi Micro Hei",
    "Arial Unicode MS",
    "Microsoft YaHei",
    "Malgun Gothic",
)


def _fonts() -> list[str]:
    """List Matplotlib's default font, and then installed fallbacks for CJK characters."""
    from matplotlib.font_manager import fontManager

    installed = {font.name for font in fontManager.ttflist}
    return ["DejaVu Sans", *(name for name in _WIDER_FONTS if name in installed)]


@dataclass(frozen=True, kw_only=True)
class Chart:
    name: str
    title: str
    x_label: str
    y_label: str
    numbers: pd.DataFrame
    """One row for each plotted point, in the subplot `panel` and the line or bar group `series`.

    `x` and `mean` place the point, `min` and `max` give its error bar, and `count` is the number of
    values averaged.
    """
    as_lines: bool = False

    def png(self) -> bytes:
        # Matplotlib takes half a second to import, and most sweeps draw no chart.
        from matplotlib import rc_context
        from matplotlib.figure import Figure

        panels = list(self.numbers["panel"].unique())[:MOST_PANELS]
        series = list(self.numbers["series"].unique())[:MOST_SERIES]
        columns = min(len(panels), PANELS_IN_A_ROW)
        rows = math.ceil(len(panels) / columns)
        with rc_context(_STYLE | {"font.family": _fonts()}), warnings.catch_warnings():
            # The table beside the picture has every label in full.
            warnings.filterwarnings("ignore", "Glyph .* missing from")
            figure = Figure((2.6 + 4 * columns, 0.8 + 3 * rows), layout="constrained")
            grid = figure.subplots(rows, columns, sharey=not self.as_lines, squeeze=False).ravel()
            handles: dict[str, Any] = {}
            for axes, panel in zip(grid, panels, strict=False):
                handles |= self._draw(axes, self.numbers[self.numbers["panel"] == panel], series)
                axes.set(title=panel, xlabel=self.x_label, ylabel=self.y_label)
                axes.grid(axis="y", alpha=0.3)
                axes.set_axisbelow(True)
            for unused in grid[len(panels) :]:
                unused.set_visible(False)
            if series != [""]:
                # Set the labels afterwards: Matplotlib may drop those with a leading underscore.
                legend = figure.legend(
                    handles.values(),
                    ["series"] * len(handles),
                    loc="outside right center",
                    frameon=False,
                )
                for text, name in zip(legend.get_texts(), handles, strict=True):
                    text.set_text(name)
            figure.suptitle(self.title)
            encoded = BytesIO()
            figure.savefig(encoded, format="png", dpi=110, metadata={"Software": None})
        return encoded.getvalue()

    def _draw(self, axes: "Axes", numbers: pd.DataFrame, series: list[str]) -> dict[str, object]:
        handles: dict[str, object] = {}
        places = {x: place for place, x in enumerate(numbers["x"].unique())}
        for index, name in enumerate(series):
            rows = numbers[numbers["series"] == name]
            if rows.empty:
                continue
            rows = rows.sort_values("x") if self.as_lines else rows
            spread = np.array([rows["mean"] - rows["min"], rows["max"] - rows["mean"]]).clip(min=0)
            if self.as_lines:
                marker = _MARKERS[index % len(_MARKERS)]
                handles[name] = axes.errorbar(
                    rows["x"],
                    rows["mean"],
                    spread,
                    color=f"C{index}",
                    marker=marker,
                    markersize=4,
                    capsize=2,
                )
            else:
                width = 0.8 / len(series)
                middles = rows["x"].map(places) + (index + 0.5) * width - 0.4
                handles[name] = axes.bar(
                    middles,
                    rows["mean"],
                    width,
                    yerr=spread,
                    color=f"C{index}",
                    error_kw={"linewidth": 0.8},
                )
        if not self.as_lines:
            slanted = sum(len(str(x)) for x in places) > 40  # Longer labels would overlap.
            axes.set_xticks(
                range(len(places)),
                list(map(str, places)),
                rotation=30 if slanted else 0,
                ha="right" if slanted else "center",
            )
        elif min(places) > 0 and max(places) >= 16 * min(places):
            axes.set_xscale("log")  # A linear axis crowds values that span a factor of 16.
            axes.minorticks_off()
            axes.set_xticks(
                list(places), [f"{x:g}" for x in places], rotation=90 if len(places) > 8 else 0
            )
        return handles
