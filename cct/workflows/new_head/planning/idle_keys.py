"""Finding spec keys that are valid, but have no effect with this data and this search space."""

from operator import attrgetter

from cct.core.parameters import GATE_PARAMETERS, MLP_PARAMETERS
from cct.data.kinds import kind_of
from cct.data.layout import DataFile
from cct.data.modalities.image_folders import is_image_folder
from cct.data.tables.formats import format_of
from cct.data.tables.shards import is_collection, table_files
from cct.heads import HEADS
from cct.methods.method import USUAL_PARAMETERS, Method
from cct.spec.schema import EVERY_COLUMN, SPLITS, DataSpec, Spec
from cct.workflows.new_head.search.space import HeadSpace

Rules = dict[str, tuple[object, str]]
"""Maps a dotted key to whether it has an effect, and to the reason to give if it has none."""


def _data_rules(data: DataSpec, has_every_column: bool) -> Rules:
    kind = kind_of(data.kind)
    paths = [kind.table_of(DataFile(path)).path for path in data.files().values()]
    are_images = kind.modality.name == "images"
    folders = [path for path in paths if are_images and is_image_folder(path)]
    tables = [
        t for p in paths if p not in folders for t in (table_files(p) if is_collection(p) else [p])
    ]
    formats = {format_of(path).name for path in (*tables, *filter(None, [data.labels]))}
    takes_labels = folders or "arrays" in formats
    if takes_labels:  # The labels may come from a table beside the folders or arrays.
        formats.add("delimited")
    return {
        "data.sheet": ("sheet" in formats, "no file is a workbook"),
        "data.separator": ("delimited" in formats, "no file is delimited text"),
        "data.columns": (formats & {"delimited", "sheet"}, "the files name their own columns"),
        "data.encoding": (formats & {"delimited", "json", "arff"}, "no file is text"),
        "data.root": (are_images, "the data has no image files"),
        "data.labels": (takes_labels, "the data is no folder of images and no array"),
        "data.folders": (folders, "the data is no folder of images"),
        "data.split_values": (data.split or are_images, "`data.split` names no column"),
        "data.categorical": (has_every_column, "the data is no table"),
    }


def _network_rules(spec: Spec, input_shape: list[int]) -> Rules:
    source, network = str(spec.source.name), spec.target_network.name
    kind, runs = kind_of(spec.data.kind).modality.name, source != "identity"
    is_text_model = kind == "text" and source.startswith("hf:")
    needs_text_model = (is_text_model, "the source is no Hugging Face text model")
    has_channels = network not in ("mlp", "resnet18") and len(input_shape) == 3
    has_concat = "concat" in spec.space["transfer"]
    return {
        "source.max_tokens": needs_text_model,
        "source.prompt": needs_text_model,
        "source.image_size": (kind == "images", "the data has no images to resize"),
        "target_network.image_size": (kind == "images", "the data has no images to resize"),
        "source.pooling": (runs or spec.source.pooling == "mean", "the source is identity"),
        "source.bfloat16": (runs, "the source is identity"),
        "target_network.width": (
            network not in ("cnn", "resnet18"),
            f"{network} has a fixed width",
        ),
        "target_network.channels": (has_channels, f"{network} has no channels to set here"),
        "target_network.trained_first": (has_concat, "`space.transfer` has no concat"),
    }


def _idle_entries(request: Spec, data: DataSpec, is_table: bool) -> dict[str, str]:
    idle = {}
    for split in SPLITS[1:]:
        if split in data.shares and getattr(data, split):
            idle[f"data.shares.{split}"] = "that split has a file of its own"
    if "source" in data.rows and request.source.training is None:
        idle["data.rows.source"] = "the source is not trained"
    for name, concept in request.concepts.items():
        if concept.input and not is_table:
            idle[f"concepts.{name}.input"] = "only a table's columns are inputs"
        if concept.role == "keep" and concept.max_leakage != type(concept)().max_leakage:
            idle[f"concepts.{name}.max_leakage"] = "the concept is kept"
    return idle


def _idle_in_search(request: Spec, space: HeadSpace, methods: dict[str, Method]) -> dict[str, str]:
    idle = {}
    for name, options in request.methods.items():
        if options and name not in methods:
            idle[f"methods.{name}"] = f"`space.method` has no {name}"
    if "iin" in methods and methods["iin"].options["plain"]:
        for key in ("components", "noise"):
            if methods["iin"].options[key] != getattr(methods["iin"].kind, key):
                idle[f"methods.iin.{key}"] = "`plain` is set"
    reasons = {key: f"`space.head` has no {n}" for n in HEADS for key in HEADS[n].parameters}
    reasons |= dict.fromkeys(USUAL_PARAMETERS, "no method in `space.method` takes it")
    if space.choices("selection") == ["mask"]:
        reasons |= dict.fromkeys(GATE_PARAMETERS, "no trial uses gates")
        if request.gates != type(request.gates)():
            idle["gates"] = "no trial uses gates"
    used = {*MLP_PARAMETERS}  # A baseline may train an MLP, whichever heads the search has.
    used |= {key for name in space.choices("head") for key in HEADS[name].parameters}
    used |= {each.name for method in methods.values() for each in method.parameters}
    for key, reason in reasons.items():
        if key not in used and space.domains[key] != space.parameters[key].default:
            idle[f"space.{key}"] = reason
    return idle


def idle_keys(
    request: Spec, spec: Spec, space: HeadSpace, methods: dict[str, Method], input_shape: list[int]
) -> dict[str, str]:
    """Map each spec key that has no effect to the reason why.

    `request` is the spec as the user wrote it, and `spec` has its defaults filled in.
    """
    is_table = kind_of(spec.data.kind).modality.reads_every_column
    rules = _data_rules(spec.data, is_table or EVERY_COLUMN in request.concepts)
    rules |= _network_rules(spec, input_shape)
    idle = {
        key: reason
        for key, (has_effect, reason) in rules.items()
        if attrgetter(key)(spec) and not has_effect
    }
    return (
        idle
        | _idle_entries(request, spec.data, is_table)
        | _idle_in_search(request, space, methods)
    )
