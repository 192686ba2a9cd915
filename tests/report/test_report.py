"""`report.html`, as a real browser shows it."""

import json
import re
import shlex
import shutil

import numpy as np
import pandas as pd
import pytest
from browser import DESKTOP, PHONE, chromium
from matplotlib.figure import Figure
from PIL import Image
from samples import LOANS_SPEC, cli, refusal, write_loans, write_spec
from sweep_copies import change_trials, copy_as_matrix, copy_records, editing, interrupt

import cct
from cct.records.folder import hold_folder
from cct.report.charts import Chart
from cct.report.commands import without_credentials
from cct.report.vocabulary import judge
from cct.workflows.new_head.report.report import NewHeadReport

GOAL = "group_balanced_accuracy"
HOSTILE = "_<script>document.title='ran'</script><img src=x.png>\"$x$ 性别 {{7*7}}"


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def out(loans_sweep, tmp_path):
    return copy_records(loans_sweep, tmp_path / "out")


@pytest.fixture
def summary(loans_sweep):
    return cct.load_results(loans_sweep[0] / "out").summary


@pytest.fixture
def page(browser, loans_sweep):
    """The one that the sweep wrote itself."""
    return browser.open(loans_sweep[0] / "out" / "report.html")


def report(folder):
    assert cli("report", folder).exit_code == 0
    return folder / "report.html"


def numbers(text):
    return [float(n) for n in re.findall(r"[-+]?\d\.\d{3}", text.replace("\N{MINUS SIGN}", "-"))]


def rounded(*figures):
    """The numbers that stand for these intervals."""
    return [round(each[end], 3) for each in figures if each for end in ("mean", "low", "high")]


def interval(mean, half=0.02):
    return {"mean": mean, "low": mean - half, "high": mean + half}


def assert_is_inert(page, path):
    assert page.requests() == [path.as_uri()]
    assert page.complaints() == []
    assert page.each("script") == []
    handlers = page.each("*", "e.getAttributeNames().filter(name => name.startsWith('on'))")
    assert not any(handlers)


def test_the_browser_would_notice_a_request_and_a_script(browser, tmp_path):
    (tmp_path / "control.html").write_text(HOSTILE, encoding="utf-8")
    page = browser.open(tmp_path / "control.html")
    assert (tmp_path / "x.png").as_uri() in page.requests()
    assert page.complaints() != []
    assert page.driver.title == "ran"


@pytest.mark.slow
def test_a_sweep_leaves_a_page_that_asks_for_nothing_and_answers_first(page, loans_sweep, summary):
    assert_is_inert(page, loans_sweep[0] / "out" / "report.html")
    winner, no_edit = summary["winner"], summary["baselines"]["no_edit"]
    assert page.text("h1") == "Suppress “branch” in the input"
    assert (
        f"{round(winner['test']['accuracy']['mean'], 3):.1%} of the test rows right"
        in page.text(".lead")
    )
    assert "clearly better than no edit" in page.text(".lead")
    assert numbers(page.text(f".card[data-metric={GOAL}]")) == [
        *(round(model["test"][GOAL]["mean"], 3) for model in (no_edit, winner)),
        *rounded(no_edit["difference"][GOAL]),
    ]
    assert numbers(page.text("#readable"))[:3] == rounded(winner["test"]["leakage/branch"])
    assert all(page.each("a", "document.querySelector(e.hash) !== null"))


@pytest.mark.slow
def test_the_models_figures_are_the_summarys(page, summary):
    models = {"winner": summary["winner"], **summary["baselines"]}
    metrics = page.each("table[data-metric]", "e.dataset.metric")
    assert metrics[:2] == [GOAL, "accuracy"]
    for metric in metrics:
        assert [
            (name, numbers(figure), numbers(difference))
            for name, figure, difference in page.rows(f"table[data-metric='{metric}']")
            if not name.startswith("always")
        ] == [
            (
                NewHeadReport.model_name(n),
                rounded(m["test"].get(metric)),
                rounded(m.get("difference", {}).get(metric)),
            )
            for n, m in models.items()
        ]
    every = page.each("#every-figure tbody tr", "e.dataset.metric")
    assert set(every) >= set(summary["winner"]["test"])
    assert numbers(page.text("#every-figure tbody")) == rounded(
        *(model["test"].get(metric) for metric in every for model in models.values())
    )


@pytest.mark.slow
def test_the_concepts_figures_are_the_summarys(page, summary):
    pair, concepts = (summary["baselines"]["no_edit"], summary["winner"]), summary["concepts"]
    for row, (name, concept) in zip(page.rows("#verdicts"), concepts.items(), strict=True):
        assert row[0].startswith(name)
        assert row[1].lower().startswith(concept["verdict"].replace("_", " "))
        assert numbers(row[2]) == rounded(concept["effect"])
        assert numbers(row[3])[0] == round(concept["association"]["train"], 3)
        groups = zip(*(model["group_accuracy"][name] for model in pair), strict=True)
        assert [(*r[:3], numbers(r[3] + r[4])) for r in page.rows(f"[data-concept={name}]")] == [
            (a["class"], a["value"], str(a["rows"]), rounded(a["accuracy"], b["accuracy"]))
            for a, b in groups
        ]
    kinds = ("leakage", "leakage_within_class")
    assert numbers(page.text("#leakages")) == rounded(
        *(m["test"].get(f"{kind}/{name}") for name in concepts for m in pair for kind in kinds)
    )
    assert numbers(page.text("#probes")) == [
        round(model["probes"][name][probe], 3)
        for name in concepts
        for probe in ("linear", "mlp", "trees", "neighbours")
        for model in pair
    ]


@pytest.mark.slow
def test_the_chart_has_each_trial_the_front_and_the_winner_in_place(page, loans_sweep, summary):
    trials = cct.load_results(loans_sweep[0] / "out").trials.query("phase == 'search'")
    points = list(zip(trials[f"val_{GOAL}"], trials["val_dp_gap/branch"], strict=True))
    assert len(page.each(".plot .trials circle")) == len(points)
    unbeaten = {p for p in points if sum(q[0] >= p[0] and q[1] <= p[1] for q in set(points)) == 1}
    assert numbers(page.text("#front")) == [
        round(value, 3) for point in sorted(unbeaten, reverse=True) for value in point
    ]
    for axis, anchor, metric in (("x", "middle", "dp_gap/branch"), ("y", "end", GOAL)):
        place = f"parseFloat(e.getAttribute('{axis}'))"
        ticks = page.each(f".plot > svg > [text-anchor={anchor}]", f"[{place}, +e.textContent]")
        (winner,) = page.each("[data-model=winner]", place)
        assert np.interp(winner, *zip(*sorted(ticks), strict=True)) == pytest.approx(
            summary["winner"]["validation"][metric], abs=0.002
        )


@pytest.mark.slow
def test_hostile_labels_stay_text(browser, out):
    quoted = json.dumps(HOSTILE)[1:-1]
    for name in ("summary.json", "spec.yaml"):
        with editing(out / name) as content:
            text = re.sub(
                r'(?<=["/])(branch|north|yes|approved|iin)(?=")',
                lambda _: quoted,
                json.dumps(content),
            )
            content.update(json.loads(text))
            content.update({"warnings": [HOSTILE]} if "warnings" in content else {"name": HOSTILE})
    change_trials(
        out,
        lambda trials: trials.rename(columns=lambda c: c.replace("branch", HOSTILE)).assign(
            method=HOSTILE, suppress=[[HOSTILE]] * len(trials)
        ),
    )
    page = browser.open(report(out), PHONE)
    assert_is_inert(page, out / "report.html")
    assert page.driver.title == f"{HOSTILE} · cct report"
    assert page.each("img") == []
    for part in ("h1", ".axis.across", "#front", "#verdicts", "#groups tbody", "#warnings"):
        assert HOSTILE in page.text(part)
    assert shlex.split(page.text("#command"))[-1] == f"runs/{HOSTILE}-again"
    assert not page.overflows()


def test_a_charts_legend_keeps_any_label(monkeypatch, recwarn):
    legends, save = [], Figure.savefig

    def save_and_look(figure, *arguments, **options):
        save(figure, *arguments, **options)
        legends.append([text.get_text() for text in figure.legends[0].get_texts()])

    monkeypatch.setattr(Figure, "savefig", save_and_look)
    series = ["_hidden", "$\\nonsense$", "性别"]
    numbers = pd.DataFrame({"series": series, "panel": "", "x": "a", "mean": 1, "min": 0, "max": 2})
    Chart(name="", title="", x_label="", y_label="", numbers=numbers).png()
    assert legends == [series]
    assert [each for each in recwarn if not issubclass(each.category, DeprecationWarning)] == []


@pytest.mark.slow
def test_a_better_baseline_is_named_once_and_right_under_the_answer(browser, out):
    reason = "It is 0.04 more accurate, and needs no edit."
    with editing(out / "summary.json") as summary:
        summary["better_baselines"] = [{"baseline": "target_only", "reason": reason}]
        summary["warnings"] = [reason, "Something else."]
    page = browser.open(report(out))
    assert reason in page.text("h1 + #better")
    assert page.text().count(reason) == 1
    assert page.each("#warnings li") == ["Something else."]


@pytest.mark.parametrize(
    ("leakage", "words"),
    [(0.05, "is hard to read"), (0.19, "may still be readable"), (0.6, "can still be read")],
)
@pytest.mark.slow
def test_the_answer_says_whether_the_concept_can_be_read(browser, out, leakage, words):
    with editing(out / "summary.json") as summary:
        summary["winner"]["test"]["leakage/branch"] = interval(leakage)
    with editing(out / "spec.yaml") as spec:
        spec["concepts"]["branch"]["max_leakage"] = 1.0
    assert f"“branch” {words}" in browser.open(report(out)).text("#readable")


@pytest.mark.parametrize(
    ("metric", "difference", "expected"),
    [
        ("accuracy", interval(0.1), "better"),
        ("accuracy", interval(-0.1), "worse"),
        ("dp_gap/sex", interval(-0.1), "better"),
        ("leakage", interval(0.1), "worse"),
        ("accuracy", interval(0.01), "unclear"),
        ("accuracy", interval(0, 0), "same"),
    ],
)
def test_a_difference_counts_only_beyond_its_interval(metric, difference, expected):
    assert judge(metric, difference) == expected


@pytest.mark.parametrize(
    ("most", "words"), [(0.2, "Met."), (0.11, "reaches past"), (0.05, "Not met on test")]
)
@pytest.mark.slow
def test_a_constraint_is_judged_again_on_test(browser, out, most, words):
    with editing(out / "spec.yaml") as spec:
        spec["constraints"] = {"dp_gap/branch": {"min": None, "max": most}}
    with editing(out / "summary.json") as summary:
        summary["winner"]["test"]["dp_gap/branch"] = interval(0.1)
    assert words in browser.open(report(out)).text(".card[data-metric='dp_gap/branch']")


@pytest.mark.slow
def test_the_answer_names_a_group_only_if_it_clearly_loses(browser, out):
    def shown_after_a_fall_to(accuracy):
        with editing(out / "summary.json") as summary:
            for model, own in (
                (summary["baselines"]["no_edit"], 0.9),
                (summary["winner"], accuracy),
            ):
                group = {"class": "yes", "value": "web", "rows": 30, "accuracy": interval(own)}
                model["group_accuracy"] = {"channel": [group]}
        return browser.open(report(out)).text("#hardest-hit")

    assert "“channel” is “web”: from 90.0% right to 60.0%" in shown_after_a_fall_to(0.6)
    assert shown_after_a_fall_to(0.88) == ""


@pytest.mark.slow
def test_without_a_winner_the_conflict_and_the_nearest_are_shown(browser, out):
    bounds = {"accuracy": {"min": 0.99, "max": None}, "dp_gap/branch": {"min": None, "max": 0.01}}
    near = {GOAL: 0.811, "accuracy": 0.822, "dp_gap/branch": 0.003}
    with editing(out / "spec.yaml") as spec:
        spec["constraints"] = bounds
    with editing(out / "summary.json") as summary:
        winner = summary["winner"]
        summary.update(winner=None, feasible=False, constraints=bounds, conflicts=[list(bounds)])
        summary["better_baselines"] = []
        summary["nearest"] = [{**winner, "broken": ["accuracy"], "validation": near}]
        for baseline in summary["baselines"].values():
            baseline["difference"] = {}
    page = browser.open(report(out))
    assert page.text("h1") == "This search found no model that meets the constraints"
    assert re.search("together.*at least 0.99.*“branch” at most 0.01", page.text("#conflicts"))
    assert [row[2] for row in page.rows("#nearest")[1:]] == ["0.811", "0.822 not met", "0.003"]
    assert page.each(".plot", "e.querySelectorAll('.bound').length") == [1, 1]
    assert page.each("[data-model=winner], .card") == []


@pytest.mark.slow
def test_two_objectives_show_the_summarys_front(browser, out):
    with editing(out / "spec.yaml") as spec:
        spec["objectives"] = [GOAL, "dp_gap/channel"]
    with editing(out / "summary.json") as summary:
        summary["objectives"] = spec["objectives"]
        summary["front"] = [{"trial_id": "t00002"}, {"trial_id": "t00003"}]
    page = browser.open(report(out))
    assert sorted(row[0] for row in page.rows("#front")) == ["t00002", "t00003"]
    assert "Parity gap by “channel”" in page.text(".axis.across")


@pytest.mark.parametrize("trials", [0, 1, 5])
@pytest.mark.slow
def test_a_running_sweep_has_a_page_without_an_answer(browser, out, trials):
    interrupt(out, trials)
    searched = cct.load_results(out).trials.query("phase == 'search'")
    with hold_folder(str(out)):
        page = browser.open(report(out))
    assert page.text("h1") == "This sweep has no answer yet"
    assert len(page.each(".plot .trials circle")) == len(searched)
    assert page.each("#baselines, #groups") == []


@pytest.mark.slow
def test_a_sweep_whose_trials_all_failed_shows_the_error(browser, out):
    interrupt(out, 3)
    failure = {"phase": "search", "status": "failed", "error": "No s3://key:hush@bucket/a"}
    change_trials(out, lambda trials: trials.assign(**failure, suppress=None, collapsed=None))
    assert "3 trials failed. The first said: No s3://bucket/a" in browser.open(report(out)).text()


@pytest.mark.slow
def test_an_answer_older_than_the_trials_is_marked(browser, out):
    assert browser.open(report(out)).each("#stale") == []
    change_trials(out, lambda trials: pd.concat([trials, trials[:2]]))
    assert "2 more trials" in browser.open(report(out)).text("#stale")


@pytest.mark.slow
def test_the_command_gives_the_sweeps_own_page_from_the_records_alone(loans_sweep, out):
    original = loans_sweep[0] / "out"
    shutil.copytree(original / "figures", out / "figures")
    before = {path: path.read_bytes() for path in out.rglob("*") if path.is_file()}
    again = report(out).read_text(encoding="utf-8").replace(str(out), str(original))
    assert again == (original / "report.html").read_text(encoding="utf-8")
    (out / "report.html").unlink()
    assert {path: path.read_bytes() for path in out.rglob("*") if path.is_file()} == before


@pytest.mark.slow
def test_a_uri_gets_its_page_with_pictures_and_without_secrets(browser, out):
    (out / "figures").mkdir()
    Image.new("RGB", (900, 40)).save(out / "figures" / "suppressing_branch.png")
    (out / "figures" / "notes.png").write_text("no picture")
    with editing(out / "spec.yaml") as spec:
        spec["data"]["root"] = "s3:/key:hush@bucket/images"
    with editing(out / "summary.json") as summary:
        summary["warnings"] = ["A trial failed at s3://key:hush@bucket/run?token=hush today."]
    written = cli("report", f"{out.as_uri()}?token=hush")
    assert "hush" not in written.output + (out / "report.html").read_text(encoding="utf-8")
    page = browser.open(out / "report.html", PHONE)
    assert page.each("img", "e.naturalWidth") == [900]
    assert "Suppressing “branch”" in page.text("figcaption")
    assert page.each("#warnings li") == ["A trial failed at s3://bucket/run today."]
    assert_is_inert(page, out / "report.html")
    assert not page.overflows()


@pytest.mark.parametrize("text", ["hf:org/name@main", "me@example.org?", "python:/a/b.py:f"])
def test_what_is_no_credential_stays(text):
    assert without_credentials(text) == text


@pytest.mark.slow
def test_a_large_sweep_stays_short_and_fits_a_phone(browser, out):
    names = [f"a_long_name_of_a_concept_{number}" for number in range(39)]
    with editing(out / "spec.yaml") as spec:
        spec["concepts"] |= dict.fromkeys(names, spec["concepts"].pop("channel"))
    with editing(out / "summary.json") as summary:
        summary["concepts"] |= dict.fromkeys(names, summary["concepts"].pop("channel"))
        summary["winner"]["suppress"] += names[:20]
        summary["records"] = 5000
        for model in (summary["winner"], summary["baselines"]["no_edit"]):
            model["test"] |= {f"leakage/{name}": interval(0.5) for name in names}
            groups = [
                {"class": n // 2, "value": n % 2, "rows": 20, "accuracy": interval(0.9 - n / 250)}
                for n in range(200)
            ]
            model["group_accuracy"] = dict.fromkeys(["branch", *names], groups)
    noise = np.random.default_rng(0).random((3, 5000))
    change_trials(
        out,
        lambda trials: (
            trials.query("phase == 'search'")
            .sample(5000, replace=True, random_state=0)
            .assign(
                zb=(1 + 200 * noise[2]).astype(int),
                **{f"val_{GOAL}": noise[0], "val_dp_gap/branch": noise[1]},
            )
        ),
    )
    page = browser.open(report(out), PHONE, unfolded=False)
    assert "and 17 more" in page.text("h1")
    assert len(page.each(".plot .trials circle", "0")) == 5000
    assert len(page.each("#groups details details tbody tr", "0")) == 37 * 200
    assert page.rows("[data-concept=branch] .together")[0][:2] == ["99", "1"]
    assert len(page.rows("[data-parameter='Size z_b']")) == 8
    assert not page.overflows()
    page.resize(DESKTOP)
    assert page.each("html", "e.scrollHeight")[0] < 20_000


@pytest.mark.slow
def test_a_matrix_has_an_overview_that_leads_to_each_sweep(browser, loans_sweep, tmp_path, summary):
    matrix = copy_as_matrix(loans_sweep, tmp_path)
    interrupt(matrix / "epochs=3", 2)
    page = browser.open(report(matrix), PHONE)
    assert_is_inert(page, matrix / "report.html")
    assert not page.overflows()
    assert page.text("h1") == "1 of 2 sweeps found a winner"
    assert "in 1 sweep" in page.text("#stale")
    (row,) = page.rows("table[data-metric=accuracy]")
    assert row[:2] == ["space.epochs 2", f"{summary['winner']['test']['accuracy']['mean']:.3f}"]
    headings = []
    for link in page.each("#sweeps a", "e.href"):
        page.driver.get(link)
        headings.append(page.text("h1").split()[0])
    assert headings == ["Suppress", "This"]


@pytest.mark.slow
def test_bad_folders_are_refused(out, tmp_path):
    assert "holds no sweep" in refusal("report", tmp_path / "nowhere")
    with editing(out / "summary.json") as summary:
        del summary["front"]
    assert "summary.json is damaged: it has no `front`" in refusal("report", out)
    assert list(tmp_path.rglob("report.html")) == []


def test_a_sweep_does_not_replace_someone_elses_report(tmp_path):
    write_loans(tmp_path)
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "report.html").write_text("mine")
    spec = write_spec(tmp_path, LOANS_SPEC)
    assert "report.html that is not a sweep's" in refusal("sweep", spec, "--out", tmp_path / "mine")
