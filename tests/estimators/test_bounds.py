"""Certified bounds, sample weights and the user's own model, through the estimators."""

import pickle

import numpy as np
import pandas as pd
import pytest
from browser import PHONE, chromium
from fairlearn.metrics import demographic_parity_difference, demographic_parity_ratio
from lightgbm import LGBMClassifier
from samples import cli
from sklearn.cluster import KMeans
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from xgboost import XGBClassifier

import cct

pytestmark = pytest.mark.filterwarnings("ignore::cct.InputWarning")
PARITY = {"dp_gap": {"max": 0.1}}
CERTIFIED = {"dp_gap": {"max": 0.1, "confidence": 0.95}}


def people(count, seed=0):
    """The target depends on `skill`, and on `proxy`, which goes with the group."""
    rng = np.random.default_rng(seed)
    group, skill = rng.integers(2, size=count), rng.normal(size=count)
    proxy = 2 * group + rng.normal(size=count)
    score = 2 * skill + proxy - 1 + rng.normal(size=count)
    rows = pd.DataFrame({"skill": skill, "proxy": proxy, "sex": np.array(["f", "m"])[group]})
    return rows, pd.Series(np.where(score > 0, "yes", "no"), name="hired"), score


NEW, NEW_Y, NEW_SCORE = people(30_000, seed=1)


def gap(model, rows=NEW, **weights):
    predicted = model.predict(rows) == "yes"
    return demographic_parity_difference(
        predicted, predicted, sensitive_features=NEW["sex"], **weights
    )


@pytest.fixture(scope="module")
def certified(tmp_path_factory):
    folder, (rows, y, _) = tmp_path_factory.mktemp("certified") / "out", people(6000)
    own = LGBMClassifier(n_estimators=30, num_leaves=6, verbose=-1, n_jobs=1)
    model = cct.ConceptClassifier("sex", estimator=own, constraints=CERTIFIED, folder=folder)
    return model.fit(rows, y, sample_weight=np.random.default_rng(0).uniform(1, 3, 6000)), folder


@pytest.mark.slow
def test_a_certified_bound_holds_on_new_rows_around_the_user_s_model(certified):
    model, folder = certified
    found = model.certificate_
    assert (found["confidence"], found["holds"], found["rows"]) == (0.95, True, 2400)
    assert gap(model, NEW.drop(columns="sex")) < found["upper"]["dp_gap"] <= 0.1
    assert model.results_.summary["baselines"]["no_edit"]["test"]["dp_gap"]["mean"] > 0.2
    assert model.score(NEW, NEW_Y) > 0.75  # Skill alone gives 0.77, and guessing 0.5.
    assert list(model.estimator_.feature_names_in_) == ["skill", "proxy"]
    again = pickle.loads(pickle.dumps(model))
    assert np.array_equal(again.predict_proba(NEW[:50]), model.predict_proba(NEW[:50]))
    assert not any(
        b"lightgbm" in each.read_bytes() for each in folder.rglob("*.*") if each.is_file()
    )
    with pytest.raises(cct.InputError, match="joblib"):
        model.export(folder / "served")
    assert str(model.results_).splitlines()[3:] == ["  The certificate holds at 95% confidence."]


@pytest.mark.slow
def test_new_rows_get_their_own_certificate_which_fails_after_a_shift(certified):
    model, weights = certified[0], np.random.default_rng(0).uniform(1, 3, len(NEW))
    found = model.evaluate(NEW, NEW_Y, sample_weight=weights)
    assert found.metrics["dp_gap"]["mean"] == pytest.approx(gap(model, sample_weight=weights))
    assert found.metrics["accuracy"]["mean"] == pytest.approx(model.score(NEW, NEW_Y, weights))
    assert (found.rows, found.certificate["holds"]) == (len(NEW), True)
    shifted = NEW.assign(skill=NEW["skill"] + (NEW["sex"] == "m")).drop(columns="sex")
    assert not model.evaluate(shifted, NEW_Y, concepts=NEW["sex"]).certificate["holds"]


@pytest.mark.slow
def test_the_page_serves_a_reviewer(certified):
    with chromium() as browser:
        page = browser.open(certified[1] / "report.html", PHONE)
        assert page.text("#certificate").startswith("Certified: 2,400 held-out rows")
        assert "“proxy”" in page.text("#inputs")
        assert "Ratio to the highest" in page.text("[data-rates=sex]")
        assert "Calibration error" in page.text("#given-up")
        assert len(page.each("rect.barred")) == 1  # The confidence is not drawn as a bound.
        assert not page.overflows()


@pytest.mark.slow
def test_too_few_rows_are_explained_before_fitting_and_give_no_winner(tmp_path):
    (rows, y, _), bound = people(500), {"dp_gap": {"max": 0.05, "confidence": 0.95}}
    with pytest.raises(cct.SweepError, match=r"probably too few.* 200 test rows support a bound"):
        cct.ConceptClassifier("sex", constraints=bound).fit(rows, y)
    with pytest.raises(cct.SweepError, match=r"Not certified.*A bound of 0.05 takes about 3,"):
        cct.ConceptClassifier("sex", constraints=bound, folder=tmp_path / "out").fit(rows, y)
    summary = cct.load_results(tmp_path / "out").summary
    assert (summary["winner"], summary["feasible"]) == (None, False)
    assert not (tmp_path / "out/model").exists()
    assert "could not be certified" in (tmp_path / "out/report.html").read_text()
    trial = summary["uncertified"]["trial_id"]
    assert cli("export", tmp_path / "out", "--trial", trial, "--to", tmp_path / "m").exit_code == 0


@pytest.mark.parametrize(
    "own",
    [None, XGBClassifier(n_estimators=20, max_depth=3, n_jobs=1), LinearSVC()],
    ids=["built-in", "xgboost", "no probabilities"],
)
@pytest.mark.slow
def test_the_four_fifths_rule_holds(own):
    rows, y, _ = people(3000)
    model = cct.ConceptClassifier("sex", estimator=own, constraints={"dp_ratio": {"min": 0.8}})
    predicted = model.fit(rows, y).predict(NEW) == "yes"
    assert (
        0.8 <= demographic_parity_ratio(predicted, predicted, sensitive_features=NEW["sex"]) < 0.95
    )
    assert model.certificate_["lower"]["dp_ratio"] < 0.95
    assert model.score(NEW, NEW_Y) > 0.75


@pytest.mark.slow
def test_a_fitted_model_is_left_as_it_is_where_it_meets_the_bound():
    (rows, y, _), columns = people(2000), ["proxy", "skill"]
    own = LogisticRegression().fit(NEW[columns], NEW_Y)
    loose, tight = (
        cct.ConceptClassifier("sex", estimator=FrozenEstimator(own), constraints=each).fit(rows, y)
        for each in ({"dp_gap": {"max": 0.6}}, PARITY)
    )
    assert loose.predict_proba(NEW) == pytest.approx(own.predict_proba(NEW[columns]), abs=1e-4)
    assert gap(tight) < 0.1 < gap(loose)


@pytest.mark.slow
def test_a_regressor_keeps_a_far_outlier_and_closes_its_gap():
    rows, _, score = people(3000)
    model = cct.ConceptRegressor("sex", estimator=Ridge(), constraints={"dp_gap": {"max": 0.5}})
    predicted = pd.Series(model.fit(rows, score + 1000).predict(NEW))
    assert np.ptp(predicted.groupby(NEW["sex"]).mean()) < 0.5
    assert abs(predicted - 1000 - NEW_SCORE).mean() < 1.3
    assert model.predict(NEW[:1].assign(skill=100)) == pytest.approx(1200, abs=10)


@pytest.mark.parametrize("own", [None, make_pipeline(StandardScaler(), LogisticRegression())])
@pytest.mark.slow
def test_the_bound_holds_for_the_weighted_population(own):
    def weights(rows):
        return np.where((rows["sex"] == "m") & (rows["skill"] > 0), 4.0, 1.0)

    rows, y, _ = people(5000)
    model = cct.ConceptClassifier("sex", estimator=own, constraints=PARITY)
    weighted = gap(model.fit(rows, y, sample_weight=weights(rows)), sample_weight=weights(NEW))
    assert weighted < 0.11
    assert gap(model.fit(rows, y), sample_weight=weights(NEW)) > 0.2


@pytest.mark.slow
def test_rows_of_no_weight_change_nothing():
    rows, y, _ = people(1200)
    model, weights = cct.ConceptClassifier("sex", constraints=PARITY), np.arange(1200) < 800
    first = model.fit(rows, y, sample_weight=weights).predict_proba(NEW[:99])
    flipped = y.where(weights, y.map({"yes": "no", "no": "yes"}))
    assert np.array_equal(
        model.fit(rows, flipped, sample_weight=weights).predict_proba(NEW[:99]), first
    )


@pytest.mark.parametrize(
    ("given", "weights", "message"),
    [
        ({"estimator": Ridge()}, None, "no scikit-learn classifier"),
        ({"estimator": LinearSVC(), "constraints": None}, None, "ConceptEraser"),
        ({"estimator": KNeighborsClassifier()}, np.ones(300), "takes no sample_weight"),
        ({"estimator": LinearSVC(), "overrides": {"space.head": "mlp"}}, None, "would train"),
        ({}, -np.ones(300), "zero or more"),
        ({"constraints": {"accuracy": {"min": 0.5, "confidence": 0.9}}}, None, "can be certified"),
    ],
)
def test_bad_input_names_its_cause(given, weights, message):
    rows, y, _ = people(300)
    with pytest.raises(cct.InputError, match=message):
        cct.ConceptClassifier("sex", **{"constraints": PARITY} | given).fit(rows, y, None, weights)


@pytest.mark.slow
def test_unreachable_equal_odds_show_what_reading_the_concept_or_lots_would_give():
    rows, y, _ = people(1500)
    bounds = {"tpr_gap": {"max": 1e-4}, "tnr_gap": {"max": 1e-4}}
    model = cct.ConceptClassifier("sex", estimator=LogisticRegression(), constraints=bounds)
    with pytest.raises(cct.SweepError, match=r"which reads it, has accuracy 0\.\d+.* by lot"):
        model.fit(rows, y)


@pytest.mark.slow
def test_the_scores_of_the_user_s_model_are_not_taken_for_a_leak():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(2000, 12))).add_prefix("weak")
    y = rows.sum(axis=1) + 2 * rng.normal(size=2000) > 0
    model = cct.ConceptClassifier("sex", estimator=LogisticRegression(), constraints=PARITY)
    summary = model.fit(rows.assign(sex=rng.integers(2, size=2000)), y).results_.summary
    assert summary["data_warnings"] == []


@pytest.mark.slow
def test_a_grid_search_over_the_bound_is_warned():
    rows, y, _ = people(600)
    model = cct.ConceptClassifier("sex", estimator=LogisticRegression())
    with pytest.warns(cct.InputWarning, match="picks the loosest"):
        GridSearchCV(model, {"constraints": [{"dp_gap": {"max": 0.5}}]}, cv=2).fit(rows, y)


@pytest.mark.slow
def test_with_labels_the_eraser_mixes_batches_and_keeps_their_clusters():
    rng = np.random.default_rng(0)
    kind, donor = rng.integers(3, size=900), rng.integers(3, size=900)
    cells = rng.normal(size=(900, 12)) + 6 * np.eye(12)[kind] + 9 * np.eye(12)[(donor + 1) % 4]
    eraser = cct.ConceptEraser(overrides={"space.method": "leace"}, trials=1)
    with pytest.warns(cct.InputWarning, match="within its own group"):
        eraser.fit(cells, concepts=donor)
    means = np.array([cells[donor == each].mean(0) for each in range(3)])
    mixed = eraser.transform(cells, concepts=donor)
    assert mixed == pytest.approx(cells - means[donor] + cells.mean(0), abs=1e-4)
    with_labels, without = (
        adjusted_rand_score(kind, KMeans(3, n_init=5, random_state=0).fit_predict(each))
        for each in (mixed, eraser.transform(cells))
    )
    assert with_labels > 0.99 > without
    with pytest.raises(cct.InputError, match="did not see"):
        eraser.transform(cells, concepts=donor + 1)
