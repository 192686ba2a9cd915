"""Imports a user's Python file, and keeps its text and that of its local imports for saving."""

import importlib.util
import json
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from cct.core.errors import InputError, first_line, not_one_of

ENTRY_MODULE = "cct_user_code"
ENTRY_FILE = f"{ENTRY_MODULE}.py"

Code = dict[str, str]
"""Maps relative paths to Python source text. The user's main file has the key `ENTRY_FILE`."""


def _is_neighbour(name: str, module: ModuleType, folder: Path) -> bool:
    top = name.partition(".")[0]
    file = vars(module).get("__file__") if isinstance(module, ModuleType) else None
    if top in ("cct", "__main__") or not file:
        return False
    return Path(file) == folder / f"{top}.py" or Path(file).is_relative_to(folder / top)


@contextmanager
def _importing_from(folder: Path, found: dict[str, ModuleType]) -> Iterator[None]:
    """Collect the modules imported from `folder` in `found`, and keep them out of `sys.modules`."""

    def take_out() -> dict[str, ModuleType]:
        names = [
            n
            for n, m in list(sys.modules.items())
            if n == ENTRY_MODULE or _is_neighbour(n, m, folder)
        ]
        return {name: sys.modules.pop(name) for name in names}

    already_imported = take_out()
    sys.modules.update(found)
    sys.path.insert(0, str(folder))
    importlib.invalidate_caches()
    try:
        yield
    finally:
        sys.path.remove(str(folder))
        found.update(take_out())
        sys.modules.update(already_imported)


@dataclass(frozen=True)
class UserFile:
    path: Path
    modules: dict[str, ModuleType]

    @classmethod
    def load(cls, path: Path) -> "UserFile":
        loaded = cls(path, {})
        with _importing_from(path.parent, loaded.modules):
            module = sys.modules[ENTRY_MODULE] = ModuleType(ENTRY_MODULE)
            module.__file__ = str(path)
            exec(compile(path.read_bytes(), path, "exec"), vars(module))
        return loaded

    def member(self, name: str) -> Any:
        return getattr(self.modules[ENTRY_MODULE], name)

    def call(self, name: str) -> Any:
        with _importing_from(self.path.parent, self.modules):
            return self.member(name)()

    def import_module(self, name: str) -> ModuleType:
        if name in self.modules or name in sys.modules:
            return self.modules.get(name) or sys.modules[name]
        with _importing_from(self.path.parent, self.modules):
            return importlib.import_module(name)

    def code(self) -> Code:
        code = {}
        for file in sorted({Path(str(module.__file__)) for module in self.modules.values()}):
            if file == self.path:
                code[ENTRY_FILE] = importlib.util.decode_source(file.read_bytes())
            elif file.suffix == ".py":
                name = file.relative_to(self.path.parent).as_posix()
                code[name] = importlib.util.decode_source(file.read_bytes())
        return code


@contextmanager
def errors_as_input(where: str) -> Iterator[None]:
    """Turn any exception from the user's code into an `InputError`."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{where} raised {first_line(error)}. Correct that code.") from error


def open_reference(reference: str, where: str) -> tuple[UserFile, str]:
    """Import the file in a reference `python:FILE:NAME`, and return it together with NAME."""
    file, _, name = reference.partition(":")[2].rpartition(":")
    if not (file and name):
        raise InputError(f"{where}: write '{reference}' as python:FILE:NAME.")
    if not Path(file).is_file():
        raise InputError(f"{where}: {file} does not exist. Correct the path.")
    with errors_as_input(f"{where}: {file}"):
        loaded = UserFile.load(Path(file))
    callables = [
        n
        for n, v in vars(loaded.modules[ENTRY_MODULE]).items()
        if callable(v) and not n.startswith("_")
    ]
    if not hasattr(loaded.modules[ENTRY_MODULE], name):
        raise not_one_of(f"{where}, in {file}", "name", name, callables)
    return loaded, name


@cache
def _unpacked(code_as_json: str) -> tuple[UserFile, tempfile.TemporaryDirectory[str]]:
    folder = tempfile.TemporaryDirectory(prefix="cct-code-")
    root = Path(folder.name).resolve()
    for name, text in json.loads(code_as_json).items():
        path = (root / name).resolve()
        if not path.is_relative_to(root):
            raise InputError(
                f"The saved code names a file outside its folder, {name}. Export it again."
            )
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    return UserFile.load(root / ENTRY_FILE), folder


def run_code(code: Code) -> UserFile:
    """Import saved code, once in each process."""
    return _unpacked(json.dumps(code, sort_keys=True))[0]
