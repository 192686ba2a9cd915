"""Search which concepts to suppress in a pretrained model, where and how.

The names in `__all__` are the public interface. All else is private.
"""

import random
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cct.api import export, scan, sweep
    from cct.core.errors import InputError, InputWarning, SweepError
    from cct.core.parameters import Parameter
    from cct.estimators.eraser import ConceptEraser
    from cct.estimators.predictors import ConceptClassifier, ConceptRegressor
    from cct.estimators.supervised import Evaluation
    from cct.methods.iin.flow import IIN
    from cct.methods.suppressor import Factorisation, Suppressor
    from cct.model.edited import EditedModel
    from cct.model.exported import Model
    from cct.model.load import load_model
    from cct.nn.context import Context
    from cct.records.results import Results, load_results
    from cct.workflows.scan.report import Scan

__all__ = [
    "IIN",
    "ConceptClassifier",
    "ConceptEraser",
    "ConceptRegressor",
    "Context",
    "EditedModel",
    "Evaluation",
    "Factorisation",
    "InputError",
    "InputWarning",
    "Model",
    "Parameter",
    "Results",
    "Scan",
    "Suppressor",
    "SweepError",
    "export",
    "load_model",
    "load_results",
    "scan",
    "sweep",
]

# Imported on first use, so that `cct --help` and a spec error need not wait for torch.
_HOMES = {
    "api": ("export", "scan", "sweep"),
    "estimators.eraser": ("ConceptEraser",),
    "estimators.predictors": ("ConceptClassifier", "ConceptRegressor"),
    "estimators.supervised": ("Evaluation",),
    "nn.context": ("Context",),
    "core.errors": ("InputError", "InputWarning", "SweepError"),
    "core.parameters": ("Parameter",),
    "model.edited": ("EditedModel",),
    "model.exported": ("Model",),
    "model.load": ("load_model",),
    "records.results": ("Results", "load_results"),
    "methods.suppressor": ("Factorisation", "Suppressor"),
    "methods.iin.flow": ("IIN",),
    "workflows.scan.report": ("Scan",),
}


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("cct")
    for home, names in _HOMES.items():
        if name in names:
            seeded = random.getstate()  # Importing rich would advance the user's random state.
            module = import_module(f"cct.{home}")
            random.setstate(seeded)
            return getattr(module, name)
    raise AttributeError(f"module 'cct' has no attribute '{name}'")
