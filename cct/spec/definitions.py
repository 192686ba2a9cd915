"""The keys that define a concept. Each names a `Definition`, which is imported only when used."""

DEFINITIONS = {
    "words": "cct.data.definitions.words:WordDefinition",
    "transform": "cct.data.definitions.transform:TransformDefinition",
    "pairs": "cct.data.definitions.columns:PairDefinition",
    "columns": "cct.data.definitions.columns:ColumnDefinition",
}
