"""The conditional search space. Combinations that cannot work are not in it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from cct.config import GATE_PARAMETERS, HEAD_PARAMETERS, LINEAR_ERASER, REMEDIES, Config
from cct.spec.space import Domain, Range, SpaceSpec

Choose = Callable[[str, Domain], Any]
"""Picks a value for a named parameter. One name always comes with the same domain."""


@dataclass(frozen=True)
class Option:
    """A method that works at some layer."""

    gated: bool
    zb: Domain | None
    tolerant: bool = False


@dataclass(frozen=True, kw_only=True)
class Space:
    entries: SpaceSpec
    options: dict[str, dict[str, Option]]
    """By layer, then by method."""
    concepts: tuple[str, ...]
    """Those that may be suppressed."""
    searched: tuple[str, ...]
    screened_out: tuple[str, ...] = ()
    """No search trial suppresses these. They are flipped around the winner all the same."""
    suspects: tuple[str, ...] = ()
    """The screen's guess at the best mask."""
    baseline: str | None = None

    def for_baseline(self, baseline: str | None) -> "Space":
        return replace(self, baseline=baseline)

    def draw(self, choose: Choose) -> Config:
        def pick(name: str, domain: Domain | None = None) -> Any:
            whole = self.entries.domain(name)
            domain = whole if domain is None else domain
            if isinstance(domain, list) and len(domain) == 1:
                return domain[0]
            # A narrowed domain needs a name of its own.
            return choose(name if domain == whole else f"{name} in {domain}", domain)

        if self.baseline in REMEDIES:
            # Balancing the groups balances the classes, and a threshold moves the same way.
            head = {name: pick(name) for name in HEAD_PARAMETERS if name != "class_weight"}
            transfers = self.entries.choices("transfer")
            return Config(
                **head,
                class_weight="none",
                layer=pick("layer"),
                transfer="source" if "source" in transfers else pick("transfer"),
                remedy=self.baseline,
            )
        config = Config(**{name: pick(name) for name in HEAD_PARAMETERS})
        if self.baseline == "target_only":
            return config
        if self.baseline == "ln2l":
            must_go = tuple(name for name in self.concepts if name not in self.searched)
            return replace(config, unlearn=must_go or self.concepts or self.screened_out)
        if self.baseline == "no_edit":
            return replace(config, layer=pick("layer"), transfer=pick("transfer"))
        layer = pick("layer", list(self.options))
        options = self.options[layer]
        gated = [name for name, option in options.items() if option.gated]
        selections = self.entries.choices("selection") if self.searched else ["mask"]
        selection = pick("selection", [s for s in selections if s == "mask" or gated])
        config = replace(config, layer=layer, transfer=pick("transfer"), selection=selection)
        if selection != "mask":
            searching = {name: pick(name) for name in GATE_PARAMETERS}
            config = replace(config, suppress=None, **searching, method=pick("method", gated))
        else:
            mask = tuple(
                name
                for name in self.concepts
                if name not in self.searched or choose(f"suppress/{name}", [False, True])
            )
            if not mask:
                return config
            config = replace(config, suppress=mask, method=pick("method", list(options)))
        option = options[str(config.method)]
        return replace(
            config,
            prototype=pick("prototype") if option.gated else None,
            zb=None if option.zb is None else pick("zb", option.zb),
            tolerance=pick("tolerance") if option.tolerant else None,
        )

    def walk(self) -> Iterator[dict[str, Any]]:
        """The choices behind every configuration. A continuous range gives its low end."""
        path: list[int] = []
        while True:
            chosen: dict[str, Any] = {}
            sizes: list[int] = []

            def choose(
                name: str, domain: Domain, chosen: dict[str, Any] = chosen, sizes: list[int] = sizes
            ) -> Any:
                values = _values(domain)
                if len(path) == len(sizes):
                    path.append(0)
                chosen[name] = values[path[len(sizes)]]
                sizes.append(len(values))
                return chosen[name]

            self.draw(choose)
            yield chosen
            while path and path[-1] + 1 == sizes[len(path) - 1]:
                path.pop()
            if not path:
                return
            path[-1] += 1

    def count(self, most: int) -> int:
        """How many configurations there are, or `most` if there are more."""
        if any(isinstance(entry, Range) and not entry.whole for _, entry in self.entries):
            return most
        return sum(1 for _ in islice(self.walk(), most))

    def first_edit(self, onto: Config) -> Config:
        """`onto` with the first method, size and prototype that the space offers."""
        layer = str(onto.layer) if onto.layer in self.options else next(iter(self.options))
        method, option = next(iter(self.options[layer].items()))
        return replace(
            onto,
            layer=layer,
            method=method,
            prototype=self.entries.choices("prototype")[0] if option.gated else None,
            zb=None if option.zb is None else _values(option.zb)[0],
            tolerance=_values(self.entries.domain("tolerance"))[0] if option.tolerant else None,
        )

    def fit_of(self, config: Config) -> tuple[Any, ...] | None:
        """The same for configurations that share their suppressor; None without one."""
        if config.method is None:
            return None
        option = self.options.get(str(config.layer), {}).get(config.method)
        mask = None if option and option.gated else config.suppress
        if option and mask is not None and config.method != LINEAR_ERASER:
            mask = tuple(name for name in mask if name in self.concepts)
        return config.layer, config.method, config.zb, config.tolerance, mask

    def fits(self) -> Iterator[tuple[str, str, int]]:
        """The most fits that the search can need, by layer and method."""
        masks = 2 ** len(self.searched) - (len(self.searched) == len(self.concepts))
        for layer, options in self.options.items():
            for method, option in options.items():
                sizes = 1 if option.zb is None else len(_values(option.zb))
                if option.tolerant:
                    sizes *= len(_values(self.entries.domain("tolerance")))
                yield layer, method, sizes * (1 if option.gated else masks)


def _values(domain: Domain) -> list[Any] | range:
    if isinstance(domain, Range):
        return range(int(domain.low), int(domain.high) + 1) if domain.whole else [domain.low]
    return domain
