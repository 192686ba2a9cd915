"""A task built from tensors alone, so that it runs where only torch is installed."""

import numpy as np
import torch
from recipes import recipe

from cct.core.labels import Concept, Labels, Schema
from cct.heads.gates import GateSettings
from cct.heads.thresholds import ThresholdGoal
from cct.methods.method import Method
from cct.storage.store import Artifact, Key
from cct.workflows.new_head.trial.task import (
    EditSettings,
    HeadSettings,
    Scoring,
    Splits,
    StoredSplit,
    Task,
    pack_labels,
)

_HEAD = {
    "hidden": 8,
    "learning_rate": 0.02,
    "weight_decay": 0.0,
    "class_weight": "balanced",
    "epochs": 8,
    "batch_size": 64,
}
_EDIT = {"layer": "deep", "method": "iin", "zb": 1, "prototype": "mode"}
RECIPES = {
    "edit": recipe(**_HEAD, **_EDIT, transfer="source", suppress=("tint",)),
    "gates": recipe(
        **_HEAD,
        **_EDIT,
        transfer="concat",
        suppress=None,
        selection="gumbel",
        gate_loss="held_out",
        gate_every=3,
        gate_epochs=1,
    ),
    "joint gates": recipe(
        **_HEAD,
        **_EDIT,
        transfer="source",
        suppress=None,
        selection="gumbel_joint",
        gate_loss="train",
        gate_every=3,
        gate_epochs=1,
    ),
    "cas": recipe(**_HEAD, **_EDIT | {"method": "cas"}, transfer="source", suppress=("tint",)),
    **{
        method: recipe(**_HEAD, layer="deep", method=method, transfer="source", suppress=("tint",))
        for method in ("transport", "cells")
    },
    "group balanced": recipe(**_HEAD, layer="deep", transfer="source", remedy="group_balanced"),
    "retrained": recipe(**_HEAD, layer="deep", transfer="source", remedy="retrained_head"),
    "thresholds": recipe(**_HEAD, layer="deep", transfer="source", remedy="group_thresholds"),
    "target only": recipe(**_HEAD),
    "ln2l": recipe(**_HEAD, unlearn=("tint",)),
}


def stored_split(store, seed):
    generator = np.random.default_rng(seed)
    target, tint = generator.integers(2, size=(2, 400))
    deep = generator.normal(size=(400, 12))
    deep[:, :2] += 5 * np.c_[target, tint]
    pixels = np.clip(128 + 20 * np.resize(deep.T, (192, 400)).T, 0, 255).reshape(400, 3, 8, 8)
    layers = {"deep": torch.tensor(deep).float(), "input": torch.tensor(pixels).byte()}
    split = StoredSplit(Key.of("features", 1, {"seed": seed}), Key.of("labels", 1, {"seed": seed}))
    store.put(split.features, Artifact(layers))
    store.put(split.labels, pack_labels(Labels(target, {"tint": tint}, np.arange(400))))
    return split


def tensor_task(store):
    tint = Concept(name="tint", role="search", values=(0, 1), reference=0)
    return Task(
        schema=Schema(classes=(0, 1), positive=1, concepts=(tint,)),
        splits=Splits(
            train=stored_split(store, 0),
            representative=stored_split(store, 1),
            validation=stored_split(store, 2),
            gate_validation=stored_split(store, 3),
        ),
        edits=EditSettings(
            protects_target=True,
            methods={
                "iin": Method("iin", None, {"steps": 120, "blocks": 2, "hidden": 16}),
                "cas": Method("cas", None, {"steps": 30}),
                "cells": Method("cells", None, {"steps": 50}),
            },
            gates=GateSettings(learning_rate=0.1, temperature=1.0),
        ),
        heads=HeadSettings(
            threshold_goal=ThresholdGoal(concept="tint", metric="accuracy", gaps={"dp_gap": 0.2})
        ),
        scoring=Scoring(objectives=("accuracy",), also_scored=("leakage_within_class",)),
        seed=0,
        checkpoint_seconds=0,
    )
