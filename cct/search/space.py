"""The interface of a search space."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from cct.core.errors import InputError
from cct.core.parameters import Domain, Parameter, Range, values_of
from cct.records.recipe import Recipe
from cct.records.record import Job, Record

Choose = Callable[[str, Domain], Any]
"""A function that picks a value for a named parameter. A name always has the same domain."""
Choices = dict[str, Any]
"""The values that a sampler picked, or is told to pick, by parameter."""


@dataclass
class History:
    """The configurations that a sampler has proposed so far."""

    finished: dict[Recipe, Record] = field(default_factory=dict)
    running: set[Recipe] = field(default_factory=set)

    @property
    def started(self) -> list[Recipe]:
        return [*self.finished, *self.running]

    def is_new(self, recipe: Recipe | None) -> bool:
        return recipe is not None and recipe not in self.finished and recipe not in self.running


class Space:
    """The configurations that the search, or one tuned baseline, may try."""

    domains: dict[str, Domain]

    def draw(self, choose: Choose) -> Recipe | None:
        """Build a configuration from the values that `choose` picks, or None if it is invalid."""
        raise NotImplementedError

    @property
    def is_guided(self) -> bool:
        """Whether this space suggests its own first trials, so that TPE needs fewer random ones."""
        return False

    def guide(self, history: History) -> Iterator[Choices | None]:
        """Yield parameter values to fix in the next trial, or None to wait for a running trial.

        The sampler takes one item for each proposal, and samples the parameters that the item
        leaves out. It updates `history` between items.
        """
        return iter(())

    def opening_size(self) -> int:
        """Count the predefined first trials, which run before adaptive stopping may end tuning."""
        return 0

    def settled_choices(self, records: Sequence[Record]) -> Choices:
        """Return parameter values that the trials so far have settled, to be fixed from now on."""
        return {}

    def bracket(self, recipe: Recipe) -> Hashable:
        """Return a group key. Adaptive stopping measures improvement only within each group."""
        return None

    def shared_stages(self, job: Job) -> list[Hashable]:
        """Name the costly results that this job may have in common with others."""
        return []

    def walk(self) -> Iterator[Choices]:
        """Enumerate all combinations of parameters. A continuous range gives only its low end."""
        path: list[int] = []
        chosen: Choices = {}
        sizes: list[int] = []

        def choose(name: str, domain: Domain) -> Any:
            values = values_of(domain)
            if len(path) == len(sizes):
                path.append(0)
            chosen[name] = values[path[len(sizes)]]
            sizes.append(len(values))
            return chosen[name]

        while True:
            chosen, sizes = {}, []
            if self.draw(choose) is not None:
                yield chosen
            while path and path[-1] + 1 == sizes[len(path) - 1]:
                path.pop()
            if not path:
                return
            path[-1] += 1

    def count(self, most: int) -> int:
        """Count the configurations in the space, but stop at `most`."""
        if any(isinstance(each, Range) and not each.whole for each in self.domains.values()):
            return most
        return sum(1 for _ in islice(self.walk(), most))


def parse_domain(parameter: Parameter, given: Any, *, is_grid: bool) -> Domain:
    """Validate and parse the values that a spec's `space` gives for one parameter."""
    try:
        domain = parameter.parse(given)
    except ValueError as error:
        raise InputError(f"space.{parameter.name}: {error}") from None
    if is_grid and isinstance(domain, Range) and not domain.whole:
        raise InputError(
            f"space.{parameter.name}: a grid cannot cover a continuous range. Give a list of "
            "values."
        )
    return domain
