"""Planning a sweep that adjusts a finished model's scores, instead of training a head."""

from cct.core.errors import InputError, not_one_of
from cct.core.labels import Schema
from cct.core.parameters import INPUT_LAYER, Domain
from cct.data.kinds import kind_of
from cct.data.modalities.modality import Encoder
from cct.data.modalities.table import TableEncoder
from cct.heads.given import GivenScores, ScoreColumn
from cct.metrics import METRICS, family
from cct.metrics.fairness import GapMetric
from cct.spec.schema import Spec

SPACE: dict[str, Domain] = {
    "head": ["scores"],
    "method": ["adjust"],
    "layer": [INPUT_LAYER],
    "transfer": ["source"],
    "selection": ["mask"],
    "weighting": ["none"],
}
"""A finished model cannot be trained again, so only its outputs can change."""

BASELINES = {"no_edit", "group_thresholds"}


def with_fixed_head(request: Spec) -> Spec:
    if request.data.scores is None:
        if "scores" in request.space.get("head", ()):
            raise InputError("space.head: scores needs `data.scores`. Name their column.")
        return request
    is_table = kind_of(request.data.kind).modality.reads_every_column
    if not is_table or request.source.name not in (None, "identity"):
        raise InputError("data.scores is for a table without a `source`. Remove one of them.")
    if not any(isinstance(METRICS.get(family(name)), GapMetric) for name in request.judged_on):
        raise InputError(
            "A finished model can only be adjusted to close a gap. Bound one, as in "
            "`constraints: {dp_gap: {max: 0.03}}`. To train it on features without a concept, put "
            "it in a Pipeline after `cct.ConceptEraser`."
        )
    clashes = [f"space.{key}" for key, own in SPACE.items() if request.space.get(key, own) != own]
    clashes += ["search.baselines"] * (not set(request.search.baselines or ()) <= BASELINES)
    if clashes:
        raise InputError(f"{clashes[0]} would train a model, and `data.scores` has one. Remove it.")
    search = request.search.model_copy(
        update={"baselines": request.search.baselines or ["no_edit"]}
    )
    return request.model_copy(update={"space": request.space | SPACE, "search": search})


def given_scores(spec: Spec, schema: Schema, encoder: Encoder) -> GivenScores:
    """Locate each score column in the encoded rows, with the scale and offset that decode it.

    For regression, the result is in the target's standard deviations, as every head's output is.
    """
    given = spec.data.scores
    if given is None:
        return ()
    assert isinstance(encoder, TableEncoder)
    is_number, classes = schema.task == "regression", list(map(str, schema.classes))
    if isinstance(given, dict) and not is_number:
        if unknown := [name for name in given if name not in classes]:
            raise not_one_of("data.scores", "class", unknown[0], classes)
        columns = {classes.index(name): column for name, column in given.items()}
    elif isinstance(given, str) and (is_number or schema.positive is not None):
        columns = {schema.positive or 0: given}
    else:
        raise InputError(
            "data.scores: name one column for a number or for two classes. For more classes, map "
            "each to its column."
        )
    return tuple(
        ScoreColumn(
            output,
            encoder.place_of(name),
            encoder.columns[name]["spread"] / schema.spread,
            (encoder.columns[name]["mean"] - schema.origin - schema.mean) / schema.spread,
        )
        for output, name in columns.items()
    )
