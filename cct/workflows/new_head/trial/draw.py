"""The hyperparameters that a trial may have, and sampling them one at a time."""

from dataclasses import dataclass
from typing import Any

from cct.core.parameters import Domain, Parameter, values_of
from cct.heads import HEADS
from cct.methods import traits_of
from cct.records.recipe import Choice
from cct.search.space import Choose, Space
from cct.workflows.new_head.trial.recipe import HeadRecipe, Training

MethodDomains = dict[str, Domain]
"""The domain of each of a method's searched parameters."""


def method_choice(name: str, values: dict[str, Any], rows: str) -> Choice:
    return Choice.of(name, **values, edit_rows=None if rows == "representative" else rows)


@dataclass(frozen=True, kw_only=True)
class RecipeSpace(Space):
    """The ranges and choices from which the search and the baselines sample hyperparameters."""

    parameters: dict[str, Parameter]
    """The parameters of the space, each with its default for this data."""
    domains: dict[str, Domain]
    methods: dict[str, dict[str, MethodDomains]]
    """The methods that work at each layer."""
    concepts: tuple[str, ...]
    """The concepts that may be suppressed."""
    searched: tuple[str, ...]
    screened_out: tuple[str, ...] = ()
    """The concepts that screening left out. Each is only tried on top of the winner's edit."""
    suspects: tuple[str, ...] = ()
    """The concepts that screening takes for shortcuts."""
    baseline: str | None = None
    unit: float = 1.0
    """The scale of the first objective: 1, or a numeric target's standard deviation."""
    metric: str = "group_balanced_accuracy"
    """The metric by which the first trials pick a layer, and slow options are dropped early."""
    races: bool = False

    def choices(self, name: str) -> list[Any]:
        """List the values of a parameter that cannot be a range."""
        return list(values_of(self.domains[name]))

    @property
    def plain(self) -> Training:
        """The head's default training rows and weights.

        Where the space allows, it is unweighted on the training split, so that only an edit works
        against a shortcut.
        """
        rows, weightings = self.choices("head_rows"), self.choices("weighting")
        return Training.of(
            "train" if "train" in rows else rows[0], "none" if "none" in weightings else "groups"
        )

    def edit_rows(self, method: str) -> list[str]:
        """List the choices of rows that a method may be fitted on."""
        return (
            self.choices("edit_rows") if traits_of(method).takes_edit_rows else ["representative"]
        )

    def draw(self, choose: Choose) -> HeadRecipe:
        raise NotImplementedError


@dataclass(frozen=True)
class Draw:
    """One configuration, while its hyperparameters are being sampled."""

    space: RecipeSpace
    choose: Choose

    def pick(self, name: str, domain: Domain | None = None) -> Any:
        whole = self.space.domains[name]
        domain = whole if domain is None else domain
        if isinstance(domain, list) and len(domain) == 1:
            return domain[0]
        # Optuna allows one domain per parameter name, so a narrowed domain gets a new name.
        return self.choose(name if domain == whole else f"{name} in {domain}", domain)

    def head(self, *, differentiable: bool = False, **fixed: Any) -> Choice:
        """Sample a head. If it must be differentiable and no allowed head is, use an MLP."""
        kinds = self.space.choices("head")
        kinds = [k for k in kinds if HEADS[k].is_differentiable or not differentiable] or ["mlp"]
        kind = self.pick("head", kinds)
        names = HEADS[kind].parameters
        return Choice.of(kind, **{n: fixed[n] if n in fixed else self.pick(n) for n in names})

    def transfer(self, head: Choice, training: Training) -> str:
        """Sample how the head uses the pretrained features: alone, or with a second network.

        A second network is slow, so only heads with the default training rows and weights get one.
        """
        has_source = "source" in self.space.choices("transfer")
        if not HEADS[head.name].is_differentiable or (has_source and training != self.space.plain):
            return "source"
        return self.pick("transfer")

    def method(self, layer: str, among: list[str]) -> Choice:
        name = self.pick("method", among)
        domains = self.space.methods[layer][name]
        values = {key: self.pick(key, domain) for key, domain in domains.items()}
        return method_choice(name, values, self.pick("edit_rows", self.space.edit_rows(name)))
