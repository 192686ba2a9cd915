"""The terminal summary and HTML report of a sweep that edits the weights."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

from cct.core.errors import listing
from cct.metrics import METRICS, family
from cct.records.baseline_kind import BaselineKind
from cct.records.folder import FIGURES
from cct.report.pictures import encoded_png
from cct.report.sweep_report import PageSection, SweepReport
from cct.workflows.in_place.methods import weight_parameters
from cct.workflows.in_place.selection import BASELINE_KINDS

_MEASURED_ON = {
    "texts": "In your test texts",
    "templates": "On the test templates",
    None: "On test",
}
_AGREEMENT = {
    "probabilities": "it agrees with the original on {:.1%}",
    "score": "its rank correlation with the original is {:.3f}",
    "embeddings": "it finds the original's nearest neighbour for {:.1%}",
}
Figures = dict[str, float]


def _effect_on(name: str, concept: dict[str, Any], before: Figures, after: Figures) -> str:
    where = _MEASURED_ON[concept.get("measured_on")]
    text = f"{where}, {after[f'sensitivity/{name}']:.0%} of the reaction to '{name}' is left"
    flips, changed, distance = (f"{each}/{name}" for each in ("flip_rate", "accuracy", "distance"))
    if flips in after and concept["role"] != "keep":
        text += f", and {after[flips]:.1%} of its pairs flip, against {before[flips]:.1%}"
    if distance in after:
        text += (
            f". The cosine distance between variants goes from {before[distance]:.3f} to "
            f"{after[distance]:.3f}"
        )
    if changed in after:
        text += (
            f". Accuracy on changed inputs goes from {before[changed]:.1%} to {after[changed]:.1%}"
        )
    if f"template_sensitivity/{name}" in after:
        text += f". On the test templates, {after[f'template_sensitivity/{name}']:.0%} is left"
    if f"meaning_kept/{name}" in after:
        kept = after[f"meaning_kept/{name}"]
        text += f". Other words in the same places keep {kept:.0%} of their effect"
    return f"{text}."


def _cost(output: str, before: Figures, after: Figures) -> str:
    agreement = _AGREEMENT.get(output, _AGREEMENT["probabilities"])
    text = f"On ordinary inputs {agreement.format(after['agreement'])}"
    if "listed_agreement" in after:
        text += f" (on those with a listed word, {after['listed_agreement']:.1%})"
    for name, form in (("accuracy", ".1%"), ("perplexity", ".1f")):
        if name in after:
            text += f", and {name} goes from {before[name]:{form}} to {after[name]:{form}}"
    return f"{text}."


class InPlaceReport(SweepReport):
    templates = "cct.workflows.in_place"
    glossary: ClassVar[Mapping[str, str]] = {
        "Concept": "Something about an input that should not matter, such as a name.",
        "Variants": "Inputs that differ only in a concept.",
        "Ordinary inputs": "Inputs on which the edited model should answer as the original does.",
        "Site": "A layer that is edited: the end of a block's branch, or the table of tokens.",
    }

    @classmethod
    def baseline_kinds(cls) -> Mapping[str, BaselineKind]:
        return BASELINE_KINDS

    @classmethod
    def describe_edit(cls, suppress: list[str], params: Mapping[str, Any]) -> str:
        if not suppress:
            return "nothing"
        names = weight_parameters()
        how = [f"{name} {params[name]:.3g}" for name in names if params.get(name) is not None]
        return f"{listing(suppress)} at {params['layer']} ({listing([params['method'], *how])})"

    @classmethod
    def headline_of(cls, summary: dict[str, Any]) -> str:
        return "agreement"

    def heading(self) -> str:
        assert self.winner is not None
        if not self.suppressed:
            return "Edit nothing: no edit clearly beats the original within the bounds"
        return f"Suppress {self.describe_edit(self.suppressed, self.winner['params'])}"

    def sentences(self) -> list[str]:
        if not (self.winner and self.suppressed and self.untouched):
            return ["The model that is handed back is the original."]
        before, after = (
            {name: figure["mean"] for name, figure in model["test"].items()}
            for model in (self.untouched, self.winner)
        )
        assert self.summary is not None
        concepts = self.summary["concepts"].items()
        effects = [_effect_on(name, each, before, after) for name, each in concepts]
        cost = _cost(self.summary.get("output", "probabilities"), before, after)
        return [*effects, cost, *filter(None, [self.summary.get("caveat")])]

    def subject(self) -> list[str]:
        return [f"{self.spec['source']['name']}, edited in place"]

    def compared_metrics(self) -> list[str]:
        """List the metrics, omitting `metric/concept` where it repeats the overall `metric`.

        With several concepts to suppress, `sensitivity` is the only metric listed for each one,
        unless the spec names others as objectives or constraints. That keeps the report short.
        """
        unwanted = [n for n, each in self.spec["concepts"].items() if each["role"] != "keep"]
        names = self.every_metric()
        if len(unwanted) == 1:
            combined = (n for n in names if n in METRICS and METRICS[n].scope != "overall")
            repeated = {f"{name}/{unwanted[0]}" for name in combined}
            names = [name for name in names if name not in repeated]
        else:
            names = [name for name in names if "/" not in name or family(name) == "sensitivity"]
        return self.on_test([*self.objectives, *self.constraints, *names])

    @property
    def front_metrics(self) -> list[str]:
        return list(dict.fromkeys([*self.objectives, "drift"]))

    @property
    def traded(self) -> list[str]:
        return self.front_metrics

    def sections(self) -> list[PageSection]:
        return [
            PageSection("examples", "Before and after", self.summary and self.summary["examples"]),
            PageSection("words", "Each word", self.summary and self.summary.get("words")),
            PageSection("sites", "Each site", self.summary),
            PageSection("verdicts", "Each concept", self.summary),
        ]

    def picture(self, name: str) -> str | None:
        return encoded_png(self.folder / FIGURES / Path(name).name)

    def export_options(self) -> list[str]:
        library = self.spec["source"]["name"].partition(":")[0]
        return ["--format", library] if library in ("hf", "timm") else []
