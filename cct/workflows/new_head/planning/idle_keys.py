"""Keys that this workflow uses, but that change nothing with this data and this space."""

from collections.abc import Iterator

from cct.data.kinds import kind_of
from cct.data.layout import DataFile
from cct.data.modalities.image_folders import is_image_folder
from cct.data.tables.formats import format_of
from cct.data.tables.shards import is_collection, table_files
from cct.methods.method import Method
from cct.spec.schema import EVERY_COLUMN, SPLITS, DataSpec, Spec
from cct.workflows.new_head.search.space import HeadSpace

Unused = Iterator[tuple[str, str]]
"""Dotted keys, each with the reason why it has no effect."""


def _data(spec: Spec, data: DataSpec) -> Unused:
    kind = kind_of(data.kind)
    paths = [kind.table_of(DataFile(path)).path for path in data.files().values()]
    are_images = kind.modality.name == "images"
    folders = [path for path in paths if are_images and is_image_folder(path)]
    tables = [
        t for p in paths if p not in folders for t in (table_files(p) if is_collection(p) else [p])
    ]
    formats = {format_of(path).name for path in (*tables, *filter(None, [data.labels]))}
    if folders or "arrays" in formats:  # Their labels may come from a table beside them.
        formats.add("delimited")
    rules = {
        "sheet": ("sheet" in formats, "no file is a workbook"),
        "separator": ("delimited" in formats, "no file is delimited text"),
        "columns": (formats & {"delimited", "sheet"}, "the files name their own columns"),
        "encoding": (formats & {"delimited", "json", "arff"}, "no file is text"),
        "root": (are_images, "the data has no image files"),
        "labels": (folders or "arrays" in formats, "the data is no folder of images and no array"),
        "folders": (folders, "the data is no folder of images"),
        "split_values": (data.split or are_images, "`data.split` names no column"),
        "categorical": (
            kind.modality.reads_every_column or EVERY_COLUMN in spec.concepts,
            "the data is no table",
        ),
    }
    for key, (applies, reason) in rules.items():
        if getattr(data, key) and not applies:
            yield f"data.{key}", reason
    for split in (name for name in SPLITS[1:] if name in data.shares and getattr(data, name)):
        yield f"data.shares.{split}", "that split has a file of its own"
    if "source" in data.rows and spec.source.training is None:
        yield "data.rows.source", "the source is not trained"
    for name, concept in spec.concepts.items():
        if concept.input and not kind.modality.reads_every_column:
            yield f"concepts.{name}.input", "only a table's columns are inputs"
        if concept.role == "keep" and concept.max_leakage != type(concept)().max_leakage:
            yield f"concepts.{name}.max_leakage", "the concept is kept"


def _networks(spec: Spec, input_shape: list[int]) -> Unused:
    source, network, kind = spec.source, spec.target_network, kind_of(spec.data.kind).modality.name
    name = str(source.name)
    if source.max_tokens and not (kind == "text" and name.startswith("hf:")):
        yield "source.max_tokens", "the source is no Hugging Face text model"
    if kind != "images":
        for key, section in (("source", source), ("target_network", network)):
            if getattr(section, "image_size"):  # noqa: B009 - the sections share no type
                yield f"{key}.image_size", "the data has no images to resize"
    if name == "identity" and source.pooling != "mean":
        yield "source.pooling", "the source is identity"
    if name == "identity" and source.bfloat16:
        yield "source.bfloat16", "the source is identity"
    if network.width and network.name in ("cnn", "resnet18"):
        yield "target_network.width", f"{network.name} has a fixed width"
    if network.channels and (network.name in ("mlp", "resnet18") or len(input_shape) != 3):
        yield "target_network.channels", f"{network.name} has no channels to set here"
    if network.trained_first and "concat" not in spec.space["transfer"]:
        yield "target_network.trained_first", "`space.transfer` has no concat"


def _search(request: Spec, spec: Spec, space: HeadSpace, methods: dict[str, Method]) -> Unused:
    for name, options in request.methods.items():
        if options and name not in methods:
            yield f"methods.{name}", f"`space.method` has no {name}"
    if "iin" in methods and methods["iin"].options["plain"]:
        for key in ("components", "noise"):
            if methods["iin"].options[key] != getattr(methods["iin"].kind, key):
                yield f"methods.iin.{key}", "`plain` is set"
    kinds = [method.kind for method in methods.values()]
    has_gates = space.choices("selection") != ["mask"]
    applies = {
        "zb": any(kind.sized for kind in kinds),
        "prototype": any(kind.gated for kind in kinds),
        "tolerance": any(kind.tolerant for kind in kinds),
    }
    for key in ("trees", "leaves") * ("trees" not in space.choices("head")):
        if space.domains[key] != space.parameters[key].default:
            yield f"space.{key}", "`space.head` has no trees"
    for key, is_used in applies.items():
        if not is_used and space.domains[key] != space.parameters[key].default:
            yield f"space.{key}", "no method in `space.method` takes it"
    for key in ("gate_loss", "gate_every", "gate_epochs"):
        if not has_gates and space.domains[key] != space.parameters[key].default:
            yield f"space.{key}", "no trial uses gates"
    if not has_gates and spec.gates != type(spec.gates)():
        yield "gates", "no trial uses gates"


def idle_keys(
    request: Spec, spec: Spec, space: HeadSpace, methods: dict[str, Method], input_shape: list[int]
) -> dict[str, str]:
    """`spec` is `request` with its defaults filled in."""
    unused = [
        *_data(request, spec.data),
        *_networks(spec, input_shape),
        *_search(request, spec, space, methods),
    ]
    return dict(unused)
