"""The first trials of an adaptive search: every layer once, then every method at the best one.

Left to chance, a short search can miss a method altogether, or judge it by one unlucky head.
"""

from collections.abc import Iterable, Iterator
from itertools import product
from typing import Any

from cct.core.parameters import Domain, Range
from cct.records.record import Record
from cct.search.space import Choices, History
from cct.workflows.new_head.trial.draw import RecipeSpace
from cct.workflows.new_head.trial.recipe import LINEAR_ERASER, Training, head_recipe

TRIALS_FOR_ANOTHER_HEAD = 3
"""Every third trial reuses the best feature edit so far, and tunes only the classifier on top.

The other two trials sample all hyperparameters, so that the search can still find a better edit.
"""
STRONG_DECAY = 1.0
"""The weight decay of the first trials that weight groups equally.

Such weights do little if the head can memorise the small groups (arXiv:1911.08731).
"""


def _usual(domain: Domain) -> Any:
    return domain.middle if isinstance(domain, Range) else domain[0]


def _draws(space: RecipeSpace, **wanted: Any) -> Choices:
    """Return choices that suppress the suspected concepts, with `wanted` values where allowed."""
    mask = {f"suppress/{n}": n in (space.suspects or space.searched) for n in space.searched}
    wanted = {"selection": "mask", **mask, **space.plain.params, **wanted}
    draws = {}

    def choose(name: str, domain: Domain) -> Any:
        value = wanted.get(name.partition(" in [")[0] if name not in wanted else name)
        draws[name] = value if isinstance(domain, list) and value in domain else _usual(domain)
        return draws[name]

    recipe, decays = space.draw(choose), space.domains.get("weight_decay")
    may_be_strong = isinstance(decays, Range) and decays.low <= STRONG_DECAY <= decays.high
    if recipe.training.balanced and may_be_strong and "weight_decay" in draws:
        draws["weight_decay"] = STRONG_DECAY
    return draws


def each_layer(space: RecipeSpace) -> list[Choices]:
    """List one trial for each layer. A baseline gets one for each head at each layer."""
    heads = space.choices("head") if space.baseline else space.choices("head")[:1]
    return [_draws(space, layer=layer, head=head) for layer in space.methods for head in heads]


def each_method(space: RecipeSpace, layer: str) -> Iterator[Choices]:
    """Yield a trial for each method, for each other head, and for each other way to train it."""
    if space.baseline:
        return
    for method in space.methods.get(layer, ()):
        yield _draws(space, layer=layer, method=method)
    for head in space.choices("head")[1:]:
        yield _draws(space, layer=layer, head=head)
    nothing = {f"suppress/{name}": False for name in space.searched}
    trainings = [Training.of(*each) for each in product(*map(space.choices, space.plain.params))]
    for training in (each for each in trainings if each != space.plain):
        # The best layer may change with the head's training rows and weights, so the last
        # combination of those is tried at every layer.
        for each in space.methods if training == trainings[-1] else [layer]:
            yield _draws(space, layer=each, **training.params, **nothing)
            yield _draws(space, layer=each, method=LINEAR_ERASER, **training.params)


def _best(space: RecipeSpace, history: History) -> Record | None:
    records = history.finished.values()
    return max(records, key=lambda record: record.metrics.get(space.metric, 0), default=None)


def other_heads(space: RecipeSpace, history: History) -> Iterator[Choices]:
    """Yield the hyperparameters to fix in each trial. Optuna samples all that are left out.

    Most trials fix none. Every third one fixes those of the best feature edit so far, so that only
    the head, the classifier on the edited features, changes and the cached edit is reused. TPE
    samples each hyperparameter separately, so by itself it seldom repeats an edit exactly.
    """
    while True:
        yield from [{}] * (TRIALS_FOR_ANOTHER_HEAD - 1)
        best = _best(space, history)
        if best and best.job.recipe.edit:
            of_head = head_recipe(best.job.recipe).head.values
            yield {name: value for name, value in best.job.draws.items() if name not in of_head}


def opening(space: RecipeSpace, history: History) -> Iterator[Choices]:
    def unseen(trials: Iterable[Choices]) -> Iterator[Choices]:
        return (each for each in trials if history.is_new(space.draw(each.get)))

    yield from unseen(each_layer(space))
    # Wait until all but one of the layers' trials have finished, and then pick the best layer.
    while len(history.finished) + 1 < len(space.methods):
        yield {}
    best = _best(space, history)
    yield from unseen(
        each_method(space, best.job.recipe.layer if best else next(iter(space.methods)))
    )
