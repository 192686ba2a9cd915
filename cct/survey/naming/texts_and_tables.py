"""The properties by which texts and a table's rows are described."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

from cct.data.modalities.text import words_of

COMMONEST_WORDS, COMMONEST_CATEGORIES = 500, 20
"""Only so many words, or categories of a column, are tried. Rarer ones describe no majority."""


def text_properties(texts: Sequence[str]) -> pd.DataFrame:
    """Mark each text's words and length, in columns that complete the sentence "Most texts"."""
    used = [set(words_of(text)) | set(text).intersection("!?@#") for text in texts]
    counts = Counter(word for own in used for word in sorted(own))
    properties = {
        f"have “{word}”": [word in own for own in used]
        for word, _ in counts.most_common(COMMONEST_WORDS)
    }
    lengths = np.array([len(text.split()) for text in texts])
    middle = int(lengths.mean())  # The median would not divide texts that have two lengths.
    properties[f"have over {middle} words"] = (lengths > middle).tolist()
    properties[f"have at most {middle} words"] = (lengths <= middle).tolist()
    return pd.DataFrame(properties)


def row_properties(table: pd.DataFrame) -> pd.DataFrame:
    """Mark each row's values, in columns that complete the sentence "Most rows"."""
    properties = {}
    for name, cells in table.items():
        if pd.api.types.is_float_dtype(cells) and cells.nunique() > 2:
            middle = cells.median()
            properties[f"have {name} above {middle:.4g}"] = cells > middle
            properties[f"have {name} of at most {middle:.4g}"] = cells <= middle
        else:
            for value in cells.value_counts().index[:COMMONEST_CATEGORIES]:
                properties[f"have {name} “{value}”"] = cells == value
    return pd.DataFrame(properties)
