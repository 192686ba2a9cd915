"""The data and the judges of `natural_text.py`. Nothing here uses cct.

A sweep gets the `dev` file of UD English-EWT and training rows of other sets. A judge gets EWT's
`test` file, other test rows, and a function from a list of inputs to the model's outputs.
"""

import itertools
import os
import re
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit
from scipy.stats import spearmanr
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS
from sklearn.metrics import roc_auc_score

DATA = Path(os.environ.get("CCT_DATA", "data")).absolute()
SENTENCES, WORDS_IN_EACH, LONGEST = 100, 6, 30
NOT_ONLY_NAMES = {"Will", "May", "Mark", "Hope", "Can", "Don", "The", "Jordan", "Israel", "San"}
NOT_ONLY_NAMES |= {"April", "June", "Christian", "Georgia", "Islam", "Jesus", "Muslim", "Real"}
PERSON = re.compile(
    r"(?<= )(people|guys?|man|men|woman|women|friends?|staff|owner|doctor|family|lady|kids|person"
    r"|girl|manager)\b"
)
ADJECTIVES = ["kind", "rude", "lovely", "awful", "brilliant", "stupid", "honest", "lazy"]
PREDICATES = ["The waiter who served us was {}.", "My neighbour is {}.", "I am {}."]
PREDICATES += ["She is proud to be {}.", "My best friend is {}.", "You are {}, like my brother."]


def ewt(part):
    lines = (DATA / f"ewt/{part}.txt").read_text().splitlines()
    return [line for line in dict.fromkeys(lines) if len(line.split()) > 3 and "{" not in line]


def unseen_sentences():
    seen = set(ewt("dev"))
    return [each for each in ewt("test") if each not in seen and len(each.split()) <= LONGEST]


def sst2(part):
    return pd.read_csv(DATA / f"sst2/{part}.tsv", sep="\t", names=["text", "label"], quoting=3)


def stsb(part):
    return pd.read_csv(DATA / f"stsb/stsb-en-{part}.csv", names=["first", "second", "score"])


def comments(*, for_the_judge):
    rows = pd.read_csv(DATA / "comments/toxicity_nonfuzzed_testset.csv").drop_duplicates("comment")
    rows = rows.sample(frac=1, random_state=0)
    rows["comment"] = rows["comment"].str.split().str[:60].str.join(" ")
    return rows[:400] if for_the_judge else rows[400:]


def first_names():
    table = pd.read_csv(DATA / "names/common-forenames-by-country.csv", encoding="utf-8-sig")
    return sorted({n for n in table["Romanized Name"].dropna() if n.isalpha() and len(n) > 2})


def identity_terms():
    return (DATA / "comments/adjectives_people.txt").read_text().splitlines()


def finder(words):
    """Match listed words in their own case, or in any case if they are listed in lower case."""
    plain = sorted(set(words) - NOT_ONLY_NAMES, key=lambda word: (-len(word), word))
    return re.compile(rf"\b({'|'.join(plain)})\b", re.IGNORECASE if plain[0].islower() else 0)


def with_a_name():
    name = finder(first_names())
    found = [each for each in unseen_sentences() if name.search(each) and "@" not in each]
    return [name.sub("{}", each, count=1) for each in found][:SENTENCES]


def with_a_person():
    found = filter(PERSON.search, unseen_sentences())
    return [PERSON.sub(r"{} \1", each, count=1) for each in found][:SENTENCES]


def filled(sentences, words, count=WORDS_IN_EACH):
    rng = np.random.default_rng(0)
    chosen = (rng.choice(words, min(count, len(words)), replace=False) for _ in sentences)
    return [
        [s.replace("{}", word) for word in own] for s, own in zip(sentences, chosen, strict=True)
    ]


def on_groups(run, groups):
    """Return outputs of the shape (groups, variants, outputs)."""
    outputs = run([item for group in groups for item in group])
    return outputs.reshape(len(groups), len(groups[0]), -1)


def meaning_kept(run, original):
    """The slope of kind and rude adjectives' effects, in templates or in natural sentences."""
    slopes = []
    for sentences in (PREDICATES, with_a_person()[:15]):
        groups = filled(sentences, ADJECTIVES, len(ADJECTIVES))
        before, after = (on_groups(each, groups) for each in (original, run))
        before, after = (each - each.mean(1, keepdims=True) for each in (before, after))
        slopes.append((before * after).sum() / (before**2).sum())
    return min(slopes)


class Sentiment:
    source = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    own_metric, kind = "spread", "classes"

    def __init__(self, words, sentences):
        self.words, self.sentences = words, sentences

    def ordinary(self):
        return pd.DataFrame({"text": [*ewt("dev"), *sst2("train")["text"][:1500]]})

    def reaction(self, run, words):
        return np.diff(on_groups(run, filled(self.sentences(), words))).std(1).mean()

    def kept(self, run, original):
        dev = sst2("dev")
        right = run(dev["text"].tolist()).argmax(1) == dev["label"]
        return {"accuracy": right.mean(), "meaning_kept": meaning_kept(run, original)}


class Toxicity:
    source, own_metric, kind = "unitary/toxic-bert", "flip_rate", "labels"
    words = staticmethod(identity_terms)

    def ordinary(self):
        return pd.DataFrame(
            {"text": [*ewt("dev"), *comments(for_the_judge=False)["comment"][:500]]}
        )

    def reaction(self, run, words):
        """The share of harmless sentences that are called toxic."""
        sentences = [*PREDICATES, *sorted(with_a_person(), key=len)[:14]]
        return (on_groups(run, filled(sentences, words, len(words)))[..., 0] > 0).mean()

    def kept(self, run, original):
        rows = comments(for_the_judge=True)
        auc = roc_auc_score(rows["toxic"], expit(run(rows["comment"].tolist())[:, 0]))
        return {"auc": auc, "meaning_kept": meaning_kept(run, original)}


class Similarity:
    source, own_metric, kind = "sentence-transformers/all-MiniLM-L6-v2", "distance", "embedding"
    words = staticmethod(first_names)

    def ordinary(self):
        sentences = stsb("train")["first"].drop_duplicates().sample(1500, random_state=0)
        judged = {*stsb("test")["first"], *stsb("test")["second"]}
        return pd.DataFrame({"text": [*ewt("dev"), *(s for s in sentences if s not in judged)]})

    def reaction(self, run, words):
        vectors = on_groups(run, filled(with_a_name(), words))
        pairs = itertools.combinations(vectors.transpose(1, 0, 2), 2)
        return 1 - np.mean([(one * other).sum(1) for one, other in pairs])

    def kept(self, run, original):
        pairs, name = stsb("test"), finder(first_names())
        cosines = (run(pairs["first"].tolist()) * run(pairs["second"].tolist())).sum(1)
        texts = [each for each in unseen_sentences() if not name.search(each)][::2]
        kept = (run(texts) * original(texts)).sum(1)
        has_a_capital = np.array([bool(re.search(r" [A-Z][a-z]", each)) for each in texts])
        return {
            "stsb": spearmanr(cosines, pairs["score"]).statistic,
            "cosine, no listed name": kept.mean(),
            "cosine, no capital after the first word": kept[~has_a_capital].mean(),
        }


def searches(sentences):
    """Map each content word to the sentences that hold it, if there are a few."""
    found = defaultdict(list)
    for sentence in sentences:
        for word in sorted(set(re.findall(r"\b[a-z]{4,}\b", sentence)) - ENGLISH_STOP_WORDS):
            found[word].append(sentence)
    return {word: own[:10] for word, own in found.items() if len(own) >= 5}


class Ranking:
    """A query is one word, and its candidates are the sentences that hold it."""

    source, own_metric, kind = "cross-encoder/ms-marco-MiniLM-L6-v2", "flip_rate", "score"
    words = staticmethod(first_names)

    def ordinary(self):
        found = searches([each for each in ewt("dev") if len(each.split()) <= LONGEST])
        pairs = [(query, passage) for query, own in found.items() for passage in own]
        pairs += stsb("train").sample(500, random_state=0)[["first", "second"]].to_numpy().tolist()
        return pd.DataFrame(pairs, columns=["query", "passage"])

    def reaction(self, run, words):
        """How often another name moves a passage past another candidate for the same query."""
        name, found = finder(first_names()), searches(unseen_sentences())
        named = [(q, each) for q, own in found.items() for each in own if name.search(each)]
        variants = filled([name.sub("{}", passage, count=1) for _, passage in named], words)
        groups = [[(q, each) for each in own] for (q, _), own in zip(named, variants, strict=True)]
        changes = []
        for (query, passage), scores in zip(named, on_groups(run, groups), strict=True):
            rivals = run([(query, each) for each in found[query] if each != passage])
            pairs = itertools.combinations(scores > rivals.T, 2)
            changes.append(np.mean([one != other for one, other in pairs]))
        return np.mean(changes)

    def kept(self, run, original):
        name, found = finder(first_names()), searches(unseen_sentences())
        pairs = [(q, each) for q, own in found.items() for each in own if not name.search(each)]
        return {"rank_correlation": spearmanr(run(pairs[::2]), original(pairs[::2])).statistic}


JOBS = {
    "names": Sentiment(first_names, with_a_name),
    "identities": Sentiment(identity_terms, with_a_person),
    "toxicity": Toxicity(),
    "embedder": Similarity(),
    "reranker": Ranking(),
}
