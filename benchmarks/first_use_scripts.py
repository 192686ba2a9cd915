"""The short scripts that an engineer would write for the jobs of `first_use.py`, without cct."""

import copy
import random
import time

import numpy as np
import pandas as pd
import torch
import transformers
from lightgbm import LGBMClassifier
from natural_text_jobs import first_names, identity_terms
from sentence_transformers import SentenceTransformer
from sklearn.linear_model import LogisticRegressionCV
from sklearn.model_selection import cross_val_predict, train_test_split
from torch.nn import functional

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
BATCH = 16


def train(model, loss, seconds, rate):
    """Minimise `loss()` for this long. The rate falls to zero over the second half."""
    random.seed(0), torch.manual_seed(0)
    optimiser, started = torch.optim.AdamW(model.parameters(), rate, fused=True), time.monotonic()
    while (done := (time.monotonic() - started) / seconds) < 1:
        optimiser.param_groups[0]["lr"] = rate * min(1, 2 * (1 - done))
        optimiser.zero_grad()
        loss().backward()
        optimiser.step()


def review_classifier(texts, labels, to):
    """Fine-tune MiniLM for one pass over labelled reviews. This is the model to be scanned."""
    torch.manual_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(MINILM)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        MINILM, id2label={0: "negative", 1: "positive"}
    ).train()
    optimiser = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
    for rows in torch.randperm(len(texts)).split(BATCH):
        inputs = tokenizer([texts[row] for row in rows], padding=True, return_tensors="pt")
        optimiser.zero_grad()
        model(**inputs, labels=torch.tensor(labels)[rows]).loss.backward()
        optimiser.step()
    model.save_pretrained(to)
    tokenizer.save_pretrained(to)


def ignore_people(source, texts, countries, seconds, to):
    """Fine-tune so that adding a sentence about a person leaves a text's output as it was."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(source)
    original, texts = copy.deepcopy(model).requires_grad_(False), sorted(texts, key=len)
    sentences = [
        (["I went with {}.", "{} served us.", "Ask for {}."], first_names()),
        (["I am from {}.", "We flew in from {}.", "The owner grew up in {}."], countries),
        (["I am {}.", "Our {} friend came too.", "The {} waiter served us."], identity_terms()),
    ]

    def logits(network, batch):
        return network(**tokenizer(batch, padding=True, return_tensors="pt")).logits

    def with_a_person(text):
        templates, words = random.choice(sentences)
        return " ".join(
            random.sample([text, random.choice(templates).format(random.choice(words))], 2)
        )

    def loss():
        batch = texts[random.randrange(len(texts) - BATCH) :][:BATCH]
        shown = [*batch[::2], *map(with_a_person, batch[1::2])]
        return functional.l1_loss(logits(model, shown), logits(original, batch[::2] + batch[1::2]))

    train(model, loss, seconds, 2e-5)
    model.save_pretrained(to)
    tokenizer.save_pretrained(to)


def as_tensors(model, pictures):
    import timm  # The other jobs run without it.

    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    return torch.stack([transform(each.convert("RGB")) for each in pictures])


def ignore_colour(model, pictures, seconds):
    """Fine-tune so that a picture and its grey copy both get the picture's original output."""
    coloured = as_tensors(model, pictures)
    grey = as_tensors(model, [each.convert("L") for each in pictures])
    with torch.no_grad():
        wanted = torch.cat([model(each).softmax(1) for each in coloured.split(64)])

    def loss():
        rows = torch.randint(len(pictures), (BATCH,))
        outputs = model(torch.cat([coloured[rows], grey[rows]]))
        return functional.cross_entropy(outputs, wanted[rows].repeat(2, 1))

    train(model, loss, seconds, 3e-5)
    return model


def logistic_head(texts, labels, new_texts):
    encode = SentenceTransformer(MINILM).encode
    head = LogisticRegressionCV(scoring="neg_log_loss", l1_ratios=(0,), use_legacy_attributes=False)
    return head.fit(encode(texts), labels).predict(encode(new_texts))


def weighted_gap(predicted, group, weights):
    """Return the difference of two groups' weighted rates, and its standard error."""
    rates, variance = [], 0
    for rows in (group, ~group):
        shares = weights[rows] / weights[rows].sum()
        rates.append(shares @ predicted[rows])
        variance += shares**2 @ (predicted[rows] - rates[-1]) ** 2
    return rates[0] - rates[1], variance**0.5


def shifted_trees(rows, y, group, weights, bound):
    """Shift each score by the chance of its group (Menon and Williamson 2018), and test the gap.

    Return a function from rows to predictions, and whether held-out rows prove the bound at 95%.
    """
    fitted, tested = train_test_split(np.arange(len(y)), test_size=0.4, random_state=0)
    own, models, scores = rows.iloc[fitted], [], []
    for labels in (y[fitted], group[fitted]):
        trees, given = LGBMClassifier(verbose=-1), {"sample_weight": weights[fitted]}
        scores.append(cross_val_predict(trees, own, labels, method="predict_proba", params=given))
        models.append(trees.fit(own, labels, **given))
    share = np.average(group[fitted], weights=weights[fitted])

    def decided(chances, shift):
        return chances[0][:, 1] + shift * (chances[1][:, 1] - share) > 0.5

    shifts = np.linspace(-3, 3, 601)
    gaps = pd.Series(
        {
            s: abs(weighted_gap(decided(scores, s), group[fitted], weights[fitted])[0])
            for s in shifts
        }
    )
    chosen = min(gaps.index[gaps <= bound / 3], key=abs)

    def predict(new):
        return decided([each.predict_proba(new) for each in models], chosen)

    gap, error = weighted_gap(predict(rows.iloc[tested]), group[tested], weights[tested])
    return predict, abs(gap) + 1.645 * error <= bound
