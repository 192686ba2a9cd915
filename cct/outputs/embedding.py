"""The output of a model that turns a text or an image into a vector, for search or clustering."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor
from torch.nn.functional import cosine_similarity, normalize

from cct.outputs.classes import image_or_text_defaults
from cct.outputs.output import WITHOUT_A_HEAD, Defaults, Leaning, Output

DRIFT = 0.01
"""The default limit on the cosine distance from the original, so that an index stays usable."""


class Embedding(Output):
    """Embeddings are compared as unit vectors, and by their nearest neighbour in an index."""

    description = "a sentence-transformers model or an image encoder"
    loaders = (WITHOUT_A_HEAD,)
    served_name = "embeddings"
    drift_meaning = "cosine distance"
    caveat = (
        "An embedder cannot search by what it ignores: with names suppressed, it no longer finds a "
        "text by a name. Use a keyword search for that."
    )
    further_metrics = ("distance",)
    spread_meaning, flip_meaning = "the unit vector", "the nearest neighbour changes"
    unit = 0.1
    notable_units = 0.5  # Two variants are then a cosine distance of about 0.005 apart.
    level_weight = 0.005  # A unit vector cannot saturate, and its mean must move to lose a word.
    takes_a_target = False

    def __init__(self, index: Tensor | None = None) -> None:
        """`index` holds the unedited model's embeddings, among which neighbours are found."""
        self._index = index

    def describes(self, config: Any) -> bool:
        return not config.is_encoder_decoder

    def defaults(self, modality: str, width: int) -> Defaults:
        return image_or_text_defaults(modality, DRIFT)

    def calibrated(self, typical: Callable[[], Tensor]) -> "Embedding":
        return Embedding(typical())

    def comparable(self, outputs: Tensor) -> Tensor:
        return normalize(outputs, dim=1)

    def probabilities(self, outputs: Tensor) -> Tensor:
        return outputs

    def decide(self, outputs: Tensor) -> Tensor:
        assert self._index is not None
        return (outputs @ self._index.to(outputs).T).argmax(1)

    def predictions(self, outputs: Tensor, name: Callable[[int], str]) -> list[Any]:
        return outputs.tolist()

    def columns(self, outputs: Tensor, name: Callable[[int], str]) -> dict[str, Any]:
        return {"embedding": list(outputs.numpy())}

    def divergence(self, original: Tensor, edited: Tensor) -> Tensor:
        """Return the cosine distance, in a form that is exactly zero for equal vectors."""
        return (self.comparable(original) - self.comparable(edited)).square().sum(1) / 2

    def example(
        self, outputs: Tensor, name: Callable[[int], str], contrast: Sequence[int]
    ) -> list[list[dict[str, Any]]]:
        similarities = cosine_similarity(outputs, outputs.flip(0)).tolist()
        return [[{"name": "cosine to the other", "value": each}] for each in similarities]

    def leaning(self, deviations: Tensor, name: Callable[[int], str]) -> Leaning:
        return Leaning("Distance from the variants' mean", lambda rows: rows.norm(dim=1))
