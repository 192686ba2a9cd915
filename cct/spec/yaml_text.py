"""Reads and writes specs as YAML, where `1e-3` is a number, `no` is text and keys are unique."""

import re
import sys
from collections.abc import Collection, Mapping
from functools import partial
from typing import Any

import yaml

from cct.core import limits
from cct.core.console import printable
from cct.core.errors import InputError

_SCALARS = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9_]{0,30})",
    "float": r"[-+]?([0-9]+\.[0-9]*|\.[0-9]+|[0-9]+(?=[eE]))([eE][-+]?[0-9]+)?",
    "merge": r"<<",
}


class _Loader(yaml.SafeLoader):
    yaml_implicit_resolvers: dict[Any, Any] = {}  # noqa: RUF012 - PyYAML's own class attribute

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    problem = f"the key '{key.value}' is given twice"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


class _Dumper(yaml.SafeDumper):
    """A YAML writer that quotes any string which could be read back as a number or a boolean."""

    def ignore_aliases(self, data: Any) -> bool:
        return True


for _tag, _pattern in _SCALARS.items():
    for _class in (_Loader, _Dumper):
        _class.add_implicit_resolver(
            f"tag:yaml.org,2002:{_tag}", re.compile(f"(?:{_pattern})$"), None
        )


def _too_large(where: str) -> InputError:
    return InputError(
        f"{where} is past the limit of {limits.SPEC_DEPTH} levels of nesting or "
        f"{limits.SPEC_VALUES:,} values, aliases included. Simplify it."
    )


def _children(value: Any) -> Collection[Any]:
    if isinstance(value, yaml.MappingNode):
        return [node for pair in value.value for node in pair]
    if isinstance(value, yaml.SequenceNode):
        return value.value
    if isinstance(value, Mapping):
        return value.values()
    return value if isinstance(value, list | tuple) else ()


def check_size(spec: Mapping[str, Any] | yaml.Node | None, where: str) -> None:
    """Refuse a spec that is too deep or too large, counting an alias each time that it is used."""
    waiting: list[tuple[Any, int]] = [(spec, 1)]
    total = 0
    while waiting:
        value, depth = waiting.pop()
        children = _children(value)
        total += len(children)
        if (children and depth > limits.SPEC_DEPTH) or total > limits.SPEC_VALUES:
            raise _too_large(where)
        waiting += [(child, depth + 1) for child in children]


def parse_yaml(text: str | bytes, where: str) -> Any:
    try:
        # The size is checked before loading, which expands merge keys and could exhaust memory.
        check_size(yaml.compose(text, Loader=_Loader), where)
        return yaml.load(text, Loader=_Loader)
    except RecursionError:
        raise _too_large(where) from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{where}{line}: {error.problem}. Correct the YAML there.") from None
    except yaml.YAMLError:
        raise InputError(f"{where} is not YAML text. Save the spec as UTF-8.") from None


def to_yaml(value: Any, *, inline: bool = False) -> str:
    dump = partial(
        yaml.dump,
        [value] if inline else value,
        Dumper=_Dumper,
        default_flow_style=inline or None,
        width=sys.maxsize if inline else 100,
        sort_keys=False,
    )
    text = str(dump(allow_unicode=True))
    if printable(text) != text:  # PyYAML does not escape Unicode's right-to-left controls.
        text = str(dump(allow_unicode=False))
    return text.strip()[1:-1] if inline else text
