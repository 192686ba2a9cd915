"""One trained edit of `sst2_countries`, by cct and by the script that an engineer would write.

    python benchmarks/plain_edit.py

The script trains a low-rank term on the same layers, for as many steps, on as many texts a step.
It scores nothing. Both are timed from start to checkpoint, and judged on the held-out words.
"""

import json
import os
import random
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
import transformers
from measuring import SWEEP, measure
from torch.nn.utils import parametrize

STEPS, RANK, RATE, PULL = 60, 8, 1e-3, 4
TEMPLATES_IN_A_STEP, WORDS_IN_A_TEMPLATE, TEXTS_IN_A_STEP = 4, 4, 16
ONE_EDIT = {"space.method": "trained", "space.layer": "blocks:0-5", "space.pull": 16}
ONE_EDIT |= {"search.trials": 1, "search.baselines": [], "resources.cpu": os.cpu_count()}


class LowRank(torch.nn.Module):
    def __init__(self, outputs, inputs):
        super().__init__()
        self.read = torch.nn.Parameter(torch.randn(RANK, inputs) / inputs**0.5)
        self.write = torch.nn.Parameter(torch.zeros(outputs, RANK))

    def forward(self, weight):
        return weight + self.write @ self.read


def script(source, words, templates, texts, to):
    random.seed(0), torch.manual_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    load = transformers.AutoModelForSequenceClassification.from_pretrained
    original, model = (load(source).requires_grad_(False) for _ in range(2))
    blocks = model.distilbert.transformer.layer
    layers = [layer for block in blocks for layer in (block.attention.out_lin, block.ffn.lin2)]
    for layer in layers:
        parametrize.register_parametrization(layer, "weight", LowRank(*layer.weight.shape))
    optimiser = torch.optim.Adam([p for p in model.parameters() if p.requires_grad], RATE)

    def both(batch):
        inputs = tokenizer(batch, padding=True, return_tensors="pt")
        return original(**inputs).logits.diff()[:, 0], model(**inputs).logits.diff()[:, 0]

    for step in range(STEPS):
        optimiser.param_groups[0]["lr"] = RATE * min(1, 2 * (1 - step / STEPS))
        variants = [
            template.format(word)
            for template in random.sample(templates, TEMPLATES_IN_A_STEP)
            for word in random.sample(words, WORDS_IN_A_TEMPLATE)
        ]
        before, after = (each.view(TEMPLATES_IN_A_STEP, -1) for each in both(variants))
        reaction = (after - before.mean(1, keepdim=True)).abs().mean()
        drift = torch.sub(*both(random.sample(texts, TEXTS_IN_A_STEP))).abs().mean()
        optimiser.zero_grad()
        (PULL * reaction + drift).backward()
        optimiser.step()
    for layer in layers:
        parametrize.remove_parametrizations(layer, "weight")
    model.save_pretrained(to)
    tokenizer.save_pretrained(to)


def main(folder):
    from in_place import countries

    import cct
    from cct.spec.loader import load_spec
    from cct.workflows.in_place.planning.problem import plan_in_place

    problem = plan_in_place(load_spec("sst2_countries"))
    fitted = problem.concepts.word_lists[0].splits["train"]
    given = {
        "source": problem.spec.source.name.removeprefix("hf:"),
        "words": list(fitted.singles),
        "templates": list(fitted.templates),
        "texts": list(problem.rows.splits["train"].inputs),
        "to": str(folder / "script"),
    }
    changes = [f"--set={key}={json.dumps(value)}" for key, value in ONE_EDIT.items()]
    commands = {
        "script": [sys.executable, __file__, json.dumps(given)],
        "cct": [*SWEEP, "sst2_countries", "--out", str(folder / "sweep"), *changes],
    }
    used = {name: measure(command, folder / "log") for name, command in commands.items()}
    trials = cct.load_results(folder / "sweep").trials
    edit = trials[trials["baseline"].isna()].iloc[0]
    print(f"cct's trial, which trains and validates, took {edit['seconds']:.0f} s")
    cct.export(folder / "sweep", folder / "cct", trial=edit["trial_id"], format="hf")
    with torch.no_grad():
        _, figures, before = countries(given["source"], problem)
        print("original", figures)
        for name, usage in used.items():
            _, figures, predicted = countries(str(folder / name), problem)
            print(name, figures, f"agreement {(predicted == before).mean():.3f}", usage)


if __name__ == "__main__":
    if sys.argv[1:]:
        script(**json.loads(sys.argv[1]))
    else:
        with TemporaryDirectory() as scratch:
            main(Path(scratch))
