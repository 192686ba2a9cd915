"""Causal language models that are prompted through their chat template."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from cct.outputs import OUTPUTS
from cct.outputs.output import Output
from cct.outputs.tokens import chat_prompt
from cct.sources.whole.hugging_face import HuggingFaceNetwork


class ChatNetwork(HuggingFaceNetwork, kind="chat_network"):
    """Reads each text as a user's message. A pair's second text is the start of the reply."""

    def _kind_of_output(self) -> Output:
        return OUTPUTS["reply"]

    def identity(self) -> Any:
        return [*super().identity(), self.preprocessor.chat_template]

    def tokenized(self, items: Sequence[Any], **options: Any) -> Any:
        prompts = [chat_prompt(self.preprocessor, item) for item in items]
        # The template writes the special tokens itself.
        return self.preprocessor(prompts, add_special_tokens=False, **options)

    def by_its_library(self, model: Any, preprocessor: Any, item: Any) -> Tensor:
        inputs = preprocessor.apply_chat_template(
            [{"role": "user", "content": item}], add_generation_prompt=True, return_tensors="pt"
        )
        return model(**inputs).logits[0, -1]
