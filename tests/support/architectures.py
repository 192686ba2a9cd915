"""Tiny untrained models of many Hugging Face families, and what transformers gives for them."""

import json

import torch
import transformers
from tiny_models import COUNTRIES, WORDS, tokenizer
from tokenizers import processors

CLASSIFIER, CAUSAL = "AutoModelForSequenceClassification", "AutoModelForCausalLM"
MASKED = "AutoModelForMaskedLM"
_SIZES = {
    ("vocab_size",): len(WORDS),
    ("hidden_size", "n_embd", "d_model", "embedding_size", "intra_bottleneck_size"): 32,
    ("intermediate_size", "d_inner", "encoder_ffn_dim", "decoder_ffn_dim"): 48,
    ("num_hidden_layers", "n_layer", "encoder_layers", "decoder_layers", "n_head"): 2,
    ("num_attention_heads", "num_key_value_heads", "num_local_experts"): 2,
    ("encoder_attention_heads", "decoder_attention_heads", "bos_token_id"): 2,
    ("head_dim", "d_head"): 16,
    ("pad_token_id", "decoder_start_token_id"): 0,
    ("eos_token_id",): len(WORDS) - 1,
    ("initializer_range", "init_std"): 0.2,
}
END = WORDS[-1]


def long_tokenizer(template="[CLS] $A", **settings):
    """It reads 512 tokens, and has an end token."""
    made = tokenizer()
    made.model_max_length, made.eos_token = 512, END
    made.backend_tokenizer.post_processor = processors.TemplateProcessing(
        template, special_tokens=[("[CLS]", 2), (END, len(WORDS) - 1)]
    )
    for name, value in settings.items():
        setattr(made, name, value)
    return made


def built(loader, family, **settings):
    known = transformers.AutoConfig.for_model(family).to_dict()
    sizes = {name: size for names, size in _SIZES.items() for name in names if name in known}
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **sizes | settings)
    return getattr(transformers, loader).from_config(config).eval()


def saved(folder, model, own_tokenizer=None, **options):
    model.save_pretrained(folder, **options)
    (own_tokenizer or long_tokenizer()).save_pretrained(folder)
    return folder


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@torch.no_grad()
def library_logits(folder, loader, texts, place=-1):
    """Each text alone. A language model is read at the token `place`."""
    model = getattr(transformers, loader).from_pretrained(folder)
    encode = transformers.AutoTokenizer.from_pretrained(folder)
    rows = [model(**encode([text], return_tensors="pt")).logits[0] for text in texts]
    return torch.stack([row if loader == CLASSIFIER else row[place] for row in rows])


def with_alike_countries(folder, offset):
    """Save a classifier whose countries' embeddings share a part, as in a real model."""
    model = built(CLASSIFIER, "bert")
    with torch.no_grad():
        rows = tokenizer().convert_tokens_to_ids(COUNTRIES)
        model.get_input_embeddings().weight[rows] += offset * torch.randn(32)
    return saved(folder, model)
