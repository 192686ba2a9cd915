"""The estimators, used as scikit-learn's own are."""

import subprocess
import sys
import tempfile

import joblib
import numpy as np
import pandas as pd
import pytest
import sklearn
from fairlearn.metrics import demographic_parity_difference
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import cct
from cct.core.errors import InputWarning

PARITY = {"dp_gap": {"max": 0.05}}
QUICK = {"trials": 1, "overrides": {"space.trees": 30, "search.baseline_trials": 1}}


def applicants(rows, seed):
    """Men are hired more often, and `height` gives them away."""
    rng = np.random.default_rng(seed)
    is_man, skill = rng.random(rows) < 0.5, rng.normal(size=rows)
    frame = pd.DataFrame(
        {
            "skill": skill,
            "sex": np.where(is_man, "m", "f"),
            "height": 2 * is_man + rng.normal(0, 0.5, rows),
            "city": pd.Categorical(rng.choice(["Oslo", "Lima", None], rows)),
        },
        index=rng.permutation(rows) + 7,
    )
    return frame, pd.Series(2 * skill + 1.5 * is_man + rng.normal(0, 0.5, rows), frame.index)


(X, PAY), (NEW, NEW_PAY) = applicants(3000, 0), applicants(4000, 1)
HIRED, NEW_HIRED = (np.where(each > 0.75, "NA", "na") for each in (PAY, NEW_PAY))


def gap(predicted):
    return demographic_parity_difference(
        NEW_HIRED == "NA", predicted == "NA", sensitive_features=NEW["sex"]
    )


@pytest.fixture(scope="module")
def fair():
    return cct.ConceptClassifier({"sex": "suppress"}, constraints=PARITY).fit(X, HIRED)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["ConceptClassifier", "ConceptRegressor", "ConceptEraser"])
@pytest.mark.slow
def test_scikit_learn_s_checks(name):
    outcomes = check_estimator(getattr(cct, name)(), on_fail=None)
    assert {c["check_name"]: c["exception"] for c in outcomes if c["status"] == "failed"} == {}
    assert len(outcomes) > 40


def test_the_gap_closes_and_accuracy_stays(fair):
    with pytest.warns(InputWarning, match="nothing is suppressed"):
        plain = cct.ConceptClassifier().fit(X, HIRED)
    assert gap(fair.predict(NEW)) < 0.05 < 0.2 < gap(plain.predict(NEW))
    assert fair.score(NEW, NEW_HIRED) > 0.84
    assert fair.classes_.tolist() == ["NA", "na"]
    assert fair.results_.summary["winner"]["suppress"] == ["sex"]


def test_the_concept_s_column_is_optional_and_the_others_are_not(fair):
    np.testing.assert_array_equal(
        fair.predict_proba(NEW.drop(columns="sex")), fair.predict_proba(NEW)
    )
    with pytest.raises(ValueError, match="skill"):
        fair.predict(NEW.drop(columns="skill"))


def test_joblib_and_export_give_the_same_model(fair, tmp_path):
    joblib.dump(fair, tmp_path / "model.joblib")
    (loaded := joblib.load(tmp_path / "model.joblib")).export(tmp_path / "model")
    for other in (loaded, cct.load_model(tmp_path / "model")):
        np.testing.assert_array_equal(other.predict_proba(NEW), fair.predict_proba(NEW))
    assert loaded.results_.summary == fair.results_.summary


@pytest.mark.slow
def test_a_fit_is_quiet_leaves_nothing_and_a_folder_changes_only_that(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    before = X.copy()
    brief = cct.ConceptClassifier("sex", constraints=PARITY, **QUICK).fit(X, HIRED)
    assert (*capfd.readouterr(), list(tmp_path.glob("[!t]*"))) == ("", "", [])
    pd.testing.assert_frame_equal(X, before)
    kept = clone(brief).set_params(folder="kept").fit(X, HIRED)
    np.testing.assert_array_equal(kept.predict_proba(NEW), brief.predict_proba(NEW))
    assert "sex" in (tmp_path / "kept/report.html").read_text()


@pytest.mark.slow
def test_a_grid_search_over_a_pipeline_with_the_concept_routed_to_fit():
    encode = make_column_transformer(
        (OneHotEncoder(), ["city"]), (StandardScaler(), ["skill", "height"]), sparse_threshold=1
    )
    with sklearn.config_context(enable_metadata_routing=True):
        last = cct.ConceptClassifier(constraints=PARITY, **QUICK).set_fit_request(concepts=True)
        grid = {"conceptclassifier__constraints": [PARITY, {"dp_gap": {"max": 0.5}}]}
        search = GridSearchCV(make_pipeline(encode, last), grid, cv=2, error_score="raise")
        search.fit(X, HIRED, concepts=X["sex"])
    tight, loose = search.cv_results_["mean_test_score"]
    assert 0.8 < tight < loose - 0.01
    assert gap(search.predict(NEW)) > 0.2


@pytest.mark.slow
def test_a_regressor_on_an_array_with_the_concept_as_a_column():
    rows, new = (
        each.assign(sex=each["sex"] == "m").iloc[:, :3].to_numpy(float) for each in (X, NEW)
    )
    model = cct.ConceptRegressor([1], constraints={"dp_gap": {"max": 0.2}}, **QUICK)
    assert cross_val_score(model, rows, PAY, cv=2).min() > 0.7
    predicted = model.fit(rows, PAY).predict(new)
    assert abs(np.diff(pd.Series(predicted).groupby(new[:, 1]).mean())) < 0.3


@pytest.mark.slow
def test_a_search_gives_verdicts():
    model = cct.ConceptClassifier({"city": "search"}, trials=2, overrides={"space.method": "leace"})
    summary = model.fit(X[:800], HIRED[:800]).results_.summary
    assert summary["concepts"]["city"]["effect"] is not None
    assert summary["concepts"]["city"]["verdict"] != "suppress"


@pytest.mark.slow
def test_constraints_that_no_model_meets_raise_with_the_nearest_figure():
    model = cct.ConceptClassifier("sex", constraints=PARITY | {"accuracy": {"min": 0.999}}, **QUICK)
    with pytest.raises(cct.SweepError, match=r"For the nearest, accuracy is 0\.8"):
        model.fit(X, HIRED)
    assert not hasattr(model, "model_")


@pytest.mark.slow
def test_an_eraser_hides_the_concept_and_keeps_names_and_units():
    def readability(rows):
        return cross_val_score(LogisticRegression(), rows, NEW["sex"], cv=2).mean()

    eraser = cct.ConceptEraser("sex", trials=2).set_output(transform="pandas")
    erased = eraser.fit(X.drop(columns="city")).transform(NEW[["skill", "height"]])
    assert (erased.columns.tolist(), erased.index.equals(NEW.index)) == (["skill", "height"], True)
    assert readability(erased) < 0.56 < 0.9 < readability(NEW[["skill", "height"]])
    assert (erased["skill"] - NEW["skill"]).abs().mean() < 0.1
    mixed = clone(eraser).set_params(trials=1).fit(X).transform(NEW)
    assert mixed.columns[0] == "concepteraser0"


@pytest.mark.parametrize(
    ("parameters", "given", "message"),
    [
        ({"concepts": "sexx"}, None, "Did you mean 'sex'"),
        ({"concepts": X["sex"]}, None, r"Give labels as fit\("),
        ({"constraints": PARITY}, None, "constraints need a concept"),
        ({"concepts": {"sex": "hide"}}, None, "unknown value 'hide'"),
        ({"concepts": "sex", "constraints": {"dp": {"max": 1}}}, None, "unknown metric 'dp'"),
        ({}, X["sex"][:9], "inconsistent numbers of samples"),
    ],
)
def test_bad_input_is_explained(parameters, given, message):
    with pytest.raises(ValueError, match=message):
        cct.ConceptClassifier(**parameters).fit(X, HIRED, concepts=given)


@pytest.mark.slow
def test_ray_is_not_imported():
    script = (
        "import sys, cct, numpy as np\n"
        "rows = np.random.default_rng(0).normal(size=(300, 4))\n"
        "cct.ConceptEraser(trials=1).fit(rows, concepts=rows[:, 0] > 0)\n"
        "print('ray' in sys.modules)"
    )
    finished = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    assert (finished.stdout.strip(), finished.stderr) == (b"False", b"")
