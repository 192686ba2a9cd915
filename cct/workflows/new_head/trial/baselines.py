"""The baselines: named ways to train a model without an edit, each tuned like the search itself."""

from dataclasses import replace

from cct.core.labels import MISSING, Labels, Schema
from cct.workflows.new_head.trial.draw import Draw
from cct.workflows.new_head.trial.recipe import HeadRecipe, Training


class Baseline:
    title: str
    meaning: str
    """The sentence that explains this baseline in the report."""
    is_default = True
    uses_held_out = False
    """Whether the baseline needs labelled rows outside the training split."""
    uses_groups = False
    """Whether the baseline uses concept labels, to reweight rows or set per-group thresholds."""
    drawback = ""
    """The sentence that warns of this baseline's cost, if it beats the winner."""

    def recipe(self, draw: Draw) -> HeadRecipe:
        raise NotImplementedError

    def obstacle(self, schema: Schema, train: Labels) -> str | None:
        """Say why the baseline cannot run on this data, in words that follow its name."""
        return None


class NoEditBaseline(Baseline):
    title = "No edit"
    meaning = "The same source model with nothing suppressed, tuned separately."

    def recipe(self, draw: Draw) -> HeadRecipe:
        head, layer, training = draw.head(), draw.pick("layer"), draw.space.plain
        return HeadRecipe(
            head=head, layer=layer, transfer=draw.transfer(head, training), training=training
        )


class FromScratch(Baseline):
    title = "From scratch"
    meaning = "A network trained on the training rows alone, without the source model."

    def recipe(self, draw: Draw) -> HeadRecipe:
        return HeadRecipe(head=draw.head(differentiable=True), training=draw.space.plain)


class LearningNotToLearn(Baseline):
    title = "Unlearning"
    meaning = (
        "A network trained from scratch, against an adversary that tries to read the concepts."
    )
    is_default = False

    def recipe(self, draw: Draw) -> HeadRecipe:
        space = draw.space
        must_go = tuple(name for name in space.concepts if name not in space.searched)
        unlearn = must_go or space.concepts or space.screened_out
        training = replace(space.plain, balanced=False, unlearn=unlearn)
        return HeadRecipe(head=draw.head(differentiable=True), training=training)


class _UsingGroups(Baseline):
    uses_groups = True
    training: Training

    def recipe(self, draw: Draw) -> HeadRecipe:
        # Balanced groups and fitted thresholds both do the work of class weights.
        head, layer = draw.head(class_weight="none"), draw.pick("layer")
        transfer = "source" if "source" in draw.space.choices("transfer") else draw.pick("transfer")
        return HeadRecipe(head=head, layer=layer, transfer=transfer, training=self.training)


class BalancedGroups(_UsingGroups):
    title = "Balanced groups"
    meaning = "No edit, but the head is trained with all groups weighted equally."
    training = Training(balanced=True)

    def recipe(self, draw: Draw) -> HeadRecipe:
        rows = "all" if "all" in draw.space.choices("head_rows") else "train"
        return replace(super().recipe(draw), training=Training.of(rows, "groups"))

    def obstacle(self, schema: Schema, train: Labels) -> str | None:
        concepts = (train.concepts[name] for name in schema.names("suppress", "search"))
        has_groups = any(
            ((codes != MISSING) & (train.target != MISSING)).any() for codes in concepts
        )
        return None if has_groups else "needs concept labels in the training split"


class RetrainedHead(_UsingGroups):
    title = "Retrained head"
    meaning = "No edit, but the head is trained on held-out rows, with all groups weighted equally."
    uses_held_out = True
    training = Training(on_held_out=True, balanced=True)


class ThresholdsByGroup(_UsingGroups):
    title = "Group thresholds"
    meaning = (
        "No edit, but each value of a concept has its own decision threshold, so that concept's "
        "label is needed for every prediction."
    )
    uses_held_out = True
    drawback = "It needs each row's concept label at run time."
    training = Training(thresholds=True)

    def obstacle(self, schema: Schema, train: Labels) -> str | None:
        return None if schema.positive is not None else "is for a target with two classes"


BASELINES: dict[str, Baseline] = {
    "no_edit": NoEditBaseline(),
    "target_only": FromScratch(),
    "group_balanced": BalancedGroups(),
    "retrained_head": RetrainedHead(),
    "group_thresholds": ThresholdsByGroup(),
    "ln2l": LearningNotToLearn(),
}
