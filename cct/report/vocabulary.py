"""Plain words for the names in the records."""

from cct.metric_names import ABOUT_A_CONCEPT, family, sign

_METRICS = {
    "accuracy": ("Accuracy", "The share of rows that the model gets right."),
    "balanced_accuracy": ("Balanced accuracy", "Accuracy with every class counting equally."),
    "group_balanced_accuracy": (
        "Group-balanced accuracy",
        "Accuracy with every group counting equally, so that a shortcut does not pay.",
    ),
    "worst_group_accuracy": (
        "Worst-group accuracy",
        "Accuracy in the group that fares worst, among those of ten rows or more.",
    ),
    "dp_gap": (
        "Parity gap",
        "How far the rate of a prediction differs between the concept's values.",
    ),
    "tpr_gap": (
        "True-positive gap",
        "How far the share of true cases that are found differs between the concept's values.",
    ),
    "tnr_gap": (
        "True-negative gap",
        "How far the share of rightly rejected cases differs between the concept's values.",
    ),
    "hgr": ("Dependence", "How closely predictions follow the concept, from 0 to 1."),
    "leakage": (
        "Leakage",
        "How well the concept can be read from what the head sees, from 0 (no better than "
        "guessing) to 1 (perfectly).",
    ),
    "leakage_within_class": (
        "Leakage within class",
        "Leakage among rows of one class, which discounts what the target itself gives away.",
    ),
    "mi": ("Information", "An estimate of what the head sees of the concept, in nats."),
    "target_mi": (
        "Target information",
        "An estimate of what the head sees of the target, in nats.",
    ),
}
MODELS = {
    "winner": ("Winner", "The model that the search chose."),
    "no_edit": ("No edit", "The same source model with nothing suppressed, tuned separately."),
    "target_only": (
        "From scratch",
        "A network trained on the training rows alone, without the source model.",
    ),
    "ln2l": (
        "Unlearning",
        "A network trained from scratch, against an adversary that tries to read the concepts.",
    ),
    "group_balanced": (
        "Balanced groups",
        "No edit, but the head is trained with all groups weighted equally.",
    ),
    "retrained_head": (
        "Retrained head",
        "No edit, but the head is trained on held-out rows, with all groups weighted equally.",
    ),
    "group_thresholds": (
        "Group thresholds",
        "No edit, but each value of a concept has its own decision threshold, so that concept's "
        "label is needed for every prediction.",
    ),
}
VERDICTS = {
    "suppress": ("Suppress", "The model does better without it."),
    "keep": ("Keep", "The model does worse without it."),
    "no_effect": ("No effect", "Suppressing it changes next to nothing."),
    "unsure": ("Unsure", "The evidence does not settle it."),
}
PROBES = {"linear": "Linear", "mlp": "Network", "trees": "Trees", "neighbours": "Neighbours"}
GLOSSARY = {
    "Concept": "A labelled property of a row, other than the target, that a model may lean on.",
    "Source model": "The pretrained model that is reused. Without one, the input is edited.",
    "Suppress, edit": "To change the source model's inner numbers so that they carry less of "
    "a concept. The edit needs no labels when the model is used.",
    "Layer": "The depth in the source model at which the edit is made. Later layers are dropped.",
    "Head": "The small model that predicts the target from that layer.",
    "Group": "The rows that share one class of the target and one value of a concept.",
    "Probe": "A fresh model that tries to read a concept. If probes fail, a stronger one may not.",
    "Trial": "One combination of settings, trained and scored on validation.",
    "Validation, test": "Two sets of rows that are kept out of training. The search chooses on "
    "validation, so those figures flatter it. Test is only scored once the choice is made.",
    "95% interval": "The range that a figure could plausibly take on other rows like these. Test "
    "intervals leave out the luck of training.",
    "Paired difference": "Two models compared on the same rows. If its interval includes zero, "
    "the rows do not show which is better.",
    "Pareto front": "The trials that no other trial matches on every measure and beats on one.",
    "Method": "The way in which the edit is worked out.",
    "Prototype": "The fixed value that replaces a suppressed concept.",
    "z_b": "How many dimensions are set aside for each concept. More can remove more of the "
    "concept, and more of everything else.",
}


def metric_name(metric: str, *, capital: bool = True) -> str:
    kind, _, concept = metric.partition("/")
    name = _METRICS[kind][0] if capital else _METRICS[kind][0].lower()
    if not concept:
        return name
    joint = "of" if kind.startswith("leakage") else {"hgr": "on", "mi": "about"}.get(kind, "by")
    return f"{name} {joint} “{concept}”"


def metric_meaning(metric: str) -> str:
    worst = " It is for the concept that must go, or the worst of several." * (
        metric in ABOUT_A_CONCEPT
    )
    return f"{_METRICS[family(metric)][1]}{worst} {direction(metric).capitalize()}."


def direction(metric: str) -> str:
    return "higher is better" if sign(metric) > 0 else "lower is better"


def model_name(model: str) -> str:
    return MODELS[model][0]


def requirement(bound: dict[str, float | None]) -> str:
    ends = {"at least": bound["min"], "at most": bound["max"]}
    return " and ".join(f"{words} {end:g}" for words, end in ends.items() if end is not None)
