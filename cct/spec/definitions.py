"""Maps each spec key that defines a concept to its class, which is imported only when used."""

DEFINITIONS = {
    "words": "cct.data.definitions.words:WordDefinition",
    "transform": "cct.data.definitions.transform:TransformDefinition",
    "catalogue": "cct.data.definitions.catalogue:FromTheCatalogue",
    "pairs": "cct.data.definitions.columns:PairDefinition",
    "columns": "cct.data.definitions.columns:ColumnDefinition",
}
