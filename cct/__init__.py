"""Search which concepts to suppress in a pretrained model, where and how.

The names in `__all__` are the public interface. All else is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cct.api import sweep
    from cct.context import Context
    from cct.errors import InputError, SweepError
    from cct.model import Model, load_model
    from cct.results import Results, load_results
    from cct.suppressors.base import Factorisation, Suppressor
    from cct.suppressors.iin import IIN

__all__ = [
    "IIN",
    "Context",
    "Factorisation",
    "InputError",
    "Model",
    "Results",
    "Suppressor",
    "SweepError",
    "load_model",
    "load_results",
    "sweep",
]

# Imported on first use, so that `cct --help` and a spec error need not wait for torch.
_HOMES = {
    "api": ("sweep",),
    "context": ("Context",),
    "errors": ("InputError", "SweepError"),
    "model": ("Model", "load_model"),
    "results": ("Results", "load_results"),
    "suppressors.base": ("Factorisation", "Suppressor"),
    "suppressors.iin": ("IIN",),
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"cct.{home}"), name)
    raise AttributeError(f"module 'cct' has no attribute '{name}'")
