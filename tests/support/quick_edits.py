"""The smallest sweep that edits a text model in place."""

from samples import changed, run_sweep
from tiny_models import COUNTRIES, TEMPLATES, reviews


def quick_spec(folder, source, texts=None, **sections):
    (folder / "texts.txt").write_text("\n".join(texts or reviews(60)["text"]))
    spec = {
        "source": f"hf:{source}",
        "data": {"path": str(folder / "texts.txt")},
        "concepts": {
            "country": {"role": "suppress", "words": COUNTRIES, "templates": TEMPLATES[:4]}
        },
        "space": {"transfer": "in_place", "method": "trained"},
        "methods": {"trained": {"steps": 2, "rank": 2, "learning_rate": 0.01}},
        "search": {"trials": 1, "baselines": []},
    }
    return changed(spec, **sections)


def quick_edit(folder, source, texts=None, **sections):
    """Returns the sweep's folder. Its trial t00002 is an edit."""
    results = run_sweep(quick_spec(folder, source, texts, **sections), folder / "out")
    assert results.trials["error"].dropna().tolist() == []
    return folder / "out"
