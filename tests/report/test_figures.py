"""A sweep with the null-sampling methods, and the figures that records allow."""

import pandas as pd
import pytest
import torch
from recipes import recipe
from samples import LOANS_SPEC, changed, loans, sweep_here, write_loans

import cct
from cct.data.modalities.images import ImageEncoder
from cct.data.modalities.table import TableEncoder
from cct.data.tables.dialect import Dialect
from cct.methods.null_sampling.cflow import CFlow
from cct.methods.suppressor import Hints
from cct.records.folder import Folder
from cct.records.outputs import Outputs
from cct.report.figures import write_figures
from cct.sources.source import Source
from cct.workflows.new_head.report.edit_pictures import CAPTION_WIDTH, GAP, SIDE, edited_pictures
from cct.workflows.new_head.report.figures import charts
from cct.workflows.new_head.report.report import NewHeadReport

BRIEF = {"epochs": 3, "epoch_steps": 20, "batch_size": 64}


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    folder = tmp_path_factory.mktemp("null")
    write_loans(folder)
    spec = changed(
        LOANS_SPEC,
        space={"method": ["cflow", "cvae"], "zb": [1, 2, 3, "auto"], "learning_rate": 0.03},
        search={"reruns": 0, "baselines": "ln2l"},
    ) | {"concepts": {"branch": "suppress"}, "methods": {"cflow": BRIEF, "cvae": BRIEF}}
    write_figures(sweep_here(folder, spec), NewHeadReport, Outputs(Folder.at(str(folder / "out"))))
    return folder / "out"


@pytest.mark.slow
def test_a_size_that_the_method_chose_is_recorded_with_its_steps(out):
    results = cct.load_results(out)
    trials = results.trials
    assert set(trials["status"]) == {"ok"}
    assert trials[trials["method"] == "cvae"]["zb"].isna().tolist() == [True]
    (chosen,) = trials[trials["zb_auto"]].itertuples()
    record = pd.read_json(out / "journal" / f"trial-{chosen.trial_id}.json", typ="series")
    last = record["calibration"]["steps"][-1]
    assert (last["decision"], last["zb"]) == ("keep", chosen.zb)
    assert list(results.summary["baselines"]) == ["no_edit", "ln2l"]
    assert {"mi/branch", "target_mi", "hgr/branch"} <= set(results.summary["winner"]["test"])


@pytest.mark.slow
def test_the_figure_by_size_has_the_trials_figures(out):
    trials = cct.load_results(out).trials.query("method == 'cflow' and not zb_auto")
    drawn = pd.read_csv(out / "figures" / "by_zb.csv").query("panel == 'dp_gap'")
    assert dict(zip(drawn["x"], drawn["mean"], strict=True)) == pytest.approx(
        dict(zip(trials["zb"], trials["val_dp_gap"], strict=True))
    )


@pytest.mark.slow
def test_a_tables_null_samples_are_rows_in_its_own_terms(out):
    rows = pd.read_csv(out / "figures" / "null-samples.csv")
    assert rows["sample"].tolist() == ["x", "x_u", "x_b"] * 10
    assert set(rows["channel"]) <= {"web", "phone"}
    spread = rows.groupby("sample")["distance"].std()
    assert spread["x_u"] < spread["x"]


def test_the_nearest_row_to_a_rows_vector_is_that_row():
    frame = loans(50, biased=False, seed=0)[["branch", "income", "channel"]]
    frame.loc[::7, "branch"] = None
    frame.insert(1, "day", pd.date_range("2024-02-01", periods=50))
    types = {"branch": "category", "day": "date", "income": "number", "channel": "category"}
    view = TableEncoder.fit(frame, types, Dialect())
    assert view.category_blocks() == ((0, 3), (9, 11))
    pd.testing.assert_frame_equal(view.nearest_rows(view(frame)), frame, check_dtype=False)


def test_pictures_show_x_and_both_null_samples():
    pixels, tint = torch.randint(255, (40, 3, 8, 8), dtype=torch.uint8), torch.arange(40) % 2
    flow = CFlow(zb=2, epochs=1, epoch_steps=2, depth=1).fit(
        pixels.flatten(1) / 255, {"tint": tint}, hints=Hints(image_shape=(3, 8, 8))
    )
    config = recipe(
        layer="input",
        suppress=("tint",),
        method="cflow",
        **dict.fromkeys(
            ("hidden", "learning_rate", "weight_decay", "class_weight", "epochs", "batch_size"), 1
        ),
    )
    (sheet,) = edited_pictures(
        Source(ImageEncoder(8), None, 1, False),
        flow.select(["tint"], "zero"),
        config,
        {"input": pixels},
        None,
        None,
    ).values()
    samples = (pixels[:1] / 255, *flow.null_samples(pixels[:1].flatten(1) / 255, ["tint"]))
    for row, sample in enumerate(samples):
        corner = 255 * sample.reshape(3, -1)[:, 0].clamp(0, 1)
        assert sheet.getpixel((CAPTION_WIDTH, row * (SIDE + GAP))) == pytest.approx(
            corner.tolist(), abs=1
        )


def results_of(rows):
    usual = {
        "status": "ok",
        "baseline": None,
        "transfer": "source",
        "zb": None,
        "zb_auto": False,
        "selection": "mask",
        "gate_loss": None,
    }
    return cct.Results(
        pd.DataFrame([usual | row for row in rows]), None, {"space": {"layer": ["low", "high"]}}
    )


def test_information_is_drawn_for_each_method_beside_the_unedited_features():
    def trial(layer, method, colour, **more):
        suppress = ["colour"] if method else []
        return {
            "layer": layer,
            "method": method,
            "suppress": suppress,
            "val_mi/colour": colour,
            "val_target_mi": 2.0,
            **more,
        }

    rows = [
        trial("high", "iin", 0.1),
        trial("high", "iin", 0.3),
        trial("high", "cas", 0.9),
        trial("low", "iin", 0.5),
    ]
    rows += [trial("high", None, 1.0, baseline="no_edit"), trial("low", None, 3.0)]
    rows += [trial("high", "iin", 9, status="failed"), trial(None, None, 9, baseline="target_only")]
    found = {chart.name: chart for chart in charts(results_of(rows))}
    by_edit = found["mi_by_edit"].numbers.query("x == 'colour'").set_index(["panel", "series"])
    assert by_edit["mean"].to_dict() == pytest.approx(
        {
            ("iin", "no edit"): 1,
            ("cas", "no edit"): 1,
            ("iin", "colour suppressed"): 0.2,
            ("cas", "colour suppressed"): 0.9,
        }
    )
    by_layer = found["mi_by_layer"].numbers.query("panel == 'iin: colour' and series == 'no edit'")
    assert by_layer[["x", "mean"]].to_numpy().tolist() == [["low", 3], ["high", 1]]
    assert all(chart.png().startswith(b"\x89PNG") for chart in found.values())


def test_suppression_rates_are_drawn_for_the_gated_trials_only():
    gated = [{"selection": "gumbel", "suppression_rate/a": rate} for rate in (0.2, 0.6)]
    (chart,) = charts(results_of([*gated, {}]))
    assert chart.numbers[["x", "mean", "min", "max", "count"]].to_numpy().tolist() == [
        ["a", pytest.approx(0.4), 0.2, 0.6, 2]
    ]
