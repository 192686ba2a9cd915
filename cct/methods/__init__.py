"""Methods that remove concepts from features. Each implements `Suppressor`."""

from cct.methods.adjust import Adjust
from cct.methods.cas import CAS
from cct.methods.cells.quantiser import Cells
from cct.methods.flow_matching import FlowMatching
from cct.methods.iin.flow import IIN
from cct.methods.linear import LEACE, SPLINCE
from cct.methods.null_sampling.cflow import CFlow
from cct.methods.null_sampling.cvae import CVAE
from cct.methods.suppressor import Suppressor
from cct.methods.traits import Traits
from cct.methods.transport import Transport
from cct.methods.variants import FromVariants

METHODS: dict[str, type[Suppressor]] = {
    "iin": IIN,
    "cas": CAS,
    "cflow": CFlow,
    "cvae": CVAE,
    "leace": LEACE,
    "splince": SPLINCE,
    "transport": Transport,
    "flow_matching": FlowMatching,
    "cells": Cells,
    "adjust": Adjust,
    "variants": FromVariants,
}
DEFAULT_METHODS = ["transport", "leace", "splince", "cells", "iin"]
"""The default methods. The first is tried first, as it is quick and seldom far from the best."""
GAP_METHODS = ["adjust", "leace"]
"""The default methods if predictions must be fair, but the features may still reveal a concept."""
ERASURE_METHODS = ["transport", "leace", "flow_matching"]
"""The default methods of a sweep that only erases concepts, and has no label to predict."""
VARIANT_METHODS = ["variants", "transport", "leace"]
"""The default methods if a concept is defined by words, an input transform or paired inputs."""


def traits_of(name: str | None) -> Traits:
    """Return the `Traits` that the named built-in method declares, or else the default `Traits`."""
    return getattr(METHODS.get(name or ""), "traits", Traits())
