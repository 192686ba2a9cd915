"""Spends a scan's rows, first on the concepts whose verdict is still open."""

from collections.abc import Sequence

from cct.metrics.intervals.bounds import TAIL
from cct.workflows.scan.trial import NO_EFFECT, UNSURE, ConceptTrial, verdict_of

LOOKS = (16, 32, 64, 128, 256, 512)
"""A concept's verdict is computed only at these sample sizes, which are called looks.

Each one is another statistical test, so more of them would widen the intervals.
"""

NO_EFFECT_LAG = 4
"""Of the rows that are left over, a concept without effect gets a quarter as many as the others."""

OPERATIONS, CARD_FACTOR = 3.5e12, 30
"""A scan may take this many operations, about half a minute on two cores, and more on a GPU."""

FEWEST_ROWS, MOST_ROWS = 1000, {"text": 12_000, "images": 2000}
"""The limits on a scan's rows. Changing an image takes longer than a small model's run on it."""

CHECKING_FACTOR = 4
"""A scan that compares two models or guards a release runs this many times as many rows."""

WORDS_IN_A_TEXT, INPUTS_BEFORE_MORE_WORDS = range(4, 13), 64
"""A text gets 4 words of a list. It gets up to 12 once the rows cover 64 inputs a concept."""


def usual_rows(cost: float, modality: str, *, on_a_card: bool, is_a_check: bool) -> int:
    """Return the number of rows to run, for a model that takes `cost` operations on each."""
    affordable = OPERATIONS * (CARD_FACTOR if on_a_card else 1) / max(cost, 1)
    rows = min(max(round(affordable), FEWEST_ROWS), MOST_ROWS[modality])
    return rows * (CHECKING_FACTOR if is_a_check else 1)


def words_in_a_text(rows: int, concepts: int, inputs: int) -> int:
    count = rows // (concepts * min(inputs, INPUTS_BEFORE_MORE_WORDS))
    return min(max(count, WORDS_IN_A_TEXT[0]), WORDS_IN_A_TEXT[-1])


def shared_tail(concepts: int) -> float:
    """Return the tail at which a figure's intervals hold at every look and for all concepts."""
    return TAIL / (concepts * len(LOOKS))  # This is Bonferroni's correction.


def _urgency(trial: ConceptTrial, size: float, limit: float | None) -> tuple[int, float]:
    """Rank a concept's need of rows. The lowest value goes first."""
    verdict, flips = verdict_of(trial.figures, size), trial.figures["flip_rate"]
    if trial.entry.is_control:
        # The control has no verdict, but a first look is too rough to show the scale.
        return (0 if len(trial.measured) < LOOKS[1] else 2), trial.rows
    if limit is not None and verdict != NO_EFFECT and flips["low"] <= limit < flips["high"]:
        return 0, trial.rows
    if verdict == UNSURE:
        return 1, trial.rows_to_settle(size)
    return 2, trial.rows * (NO_EFFECT_LAG if verdict == NO_EFFECT else 1)


def spend(trials: Sequence[ConceptTrial], rows: int, size: float, limit: float | None) -> None:
    """Give every concept its first look, and then further ones while `rows` last.

    `size` is the spread that is enough to matter, and `limit` the highest flip rate allowed.
    """
    models = trials[0].models
    last = models.rows_run + rows
    for trial in trials:
        trial.extend_to(LOOKS[0])
    while True:
        left = last - models.rows_run
        # Each look doubles a concept's rows.
        growing = [each for each in trials if not each.is_exhausted and each.rows <= left]
        growing = [each for each in growing if len(each.measured) < LOOKS[-1]]
        if not growing:
            return
        trial = min(growing, key=lambda each: _urgency(each, size, limit))
        trial.extend_to(2 * len(trial.measured))
