"""Sweeps on a real Ray of several nodes."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import psutil
import pytest
import torch
from local_cluster import Driver, kill, local_cluster, raylet_of, recorded, wait_until
from recipes import HEAD
from samples import (
    LOANS_SPEC,
    ROOT,
    Bench,
    changed,
    comparable,
    launch,
    refusal,
    write_loans,
    write_pictures,
    write_spec,
)

import cct
from cct.executors.ray.capacity import Node, gpu_share
from cct.executors.ray.ray_executor import RayExecutor
from cct.spec.schema import ResourceSpec
from cct.storage.store import Store

pytestmark = [pytest.mark.ray, pytest.mark.slow]

OWN = "python:methods.py:Troublesome"
SMALL_SEARCH = {"finalists": 1, "reruns": 2, "baseline_trials": 1, "baselines": "no_edit"}
NOTING_NETWORK = """
import os, time, torch
class Noting(torch.nn.Conv2d):
    def forward(self, pixels):
        with open({log!r}, "a") as log:
            print(os.getpid(), file=log)
        time.sleep(0.02)
        return super().forward(pixels)
def build(): return Noting(3, 8, 3)
"""


@pytest.fixture
def cluster():
    with local_cluster() as started:
        yield started


@pytest.fixture
def work(tmp_path):
    (tmp_path / "work").mkdir()
    write_loans(tmp_path / "work")
    shutil.copy(ROOT / "tests/support/user_code" / "methods.py", tmp_path / "work")
    return tmp_path / "work"


def drive(cluster, work, spec):
    return Driver(
        work.parent / "log",
        write_spec(work, spec),
        "--out",
        work.parent / "out",
        "--address",
        cluster.address,
    )


def node_caches():
    return set(Path(tempfile.gettempdir()).glob("cct-stages-*/features"))


def fits(log):
    return [line.split() for line in log.read_text().splitlines()] if log.exists() else []


def test_every_node_works_from_what_is_shipped_and_each_stage_is_computed_once(
    cluster, work, tmp_path
):
    others = node_caches()
    cluster.add_node(num_cpus=1)
    spec = changed(
        LOANS_SPEC,
        space={"method": OWN, "learning_rate": {"low": 0.01, "high": 0.1}},
        methods={OWN: {"log": str(tmp_path / "fits"), "seconds": 2}},
        search={**SMALL_SEARCH, "sampler": "random", "trials": 60},
    )
    with drive(cluster, work, spec) as driver:
        driver.wait_for(lambda: "Extracting" in driver.output)
        shutil.rmtree(work)
        driver.wait_for(lambda: fits(tmp_path / "fits"))
        cluster.add_node(num_cpus=1)
        wait_until(lambda: node_caches() - others)
        driver.finish()
    trials = cct.load_results(tmp_path / "out").trials
    assert set(trials["status"]) == {"ok"}
    assert trials["node"].nunique() == 2
    assert not any(file.startswith(str(ROOT)) for _, _, file in fits(tmp_path / "fits"))
    needed = {
        ("+".join(row.suppress), row.replicate) for row in trials.itertuples() if len(row.suppress)
    }
    assert Counter(mask for mask, _, _ in fits(tmp_path / "fits")) == Counter(
        mask for mask, _ in needed
    )
    assert node_caches() <= others


def test_a_submitted_job_runs_on_the_cluster_without_an_address(work, tmp_path):
    spec, out = write_spec(work, changed(LOANS_SPEC, search=SMALL_SEARCH)), tmp_path / "out"
    sweep = [sys.executable, "-m", "cct", "sweep", spec.name, "--out", out]
    # Use one node. Each node unpacks the job's working directory, and nodes on one machine share
    # its path, so a second node would delete the directory while the job runs in it.
    with local_cluster(has_dashboard=True, head_cpus=1) as cluster:
        submit = [Path(sys.executable).with_name("ray"), "job", "submit", "--working-dir", work]
        command = [*submit, "--address", f"http://{cluster.dashboard}", "--", *sweep]
        job = subprocess.run(command, capture_output=True, text=True, timeout=400, check=False)
        assert job.returncode == 0, job.stdout + job.stderr
        results = cct.load_results(out)
        assert {name[-8:] for name in results.trials["node"]} == {cluster.head.node_id[:8]}
    assert results.summary["feasible"]


def test_a_grid_gives_the_same_metrics_after_losing_a_worker_a_node_and_the_driver(
    cluster, work, loans_sweep, tmp_path
):
    nodes, out = [cluster.add_node(num_cpus=1) for _ in range(2)], tmp_path / "out"
    spec = changed(LOANS_SPEC, search={"checkpoint_seconds": 0})
    with drive(cluster, work, spec) as driver:
        driver.wait_for(lambda: list(out.glob("store/checkpoint/*")) or recorded(out))
        kill(wait_until(cluster.workers)[0])
        driver.wait_for(lambda: len(recorded(out)) >= 3)
        cluster.kill_node(nodes[0])
        driver.wait_for(lambda: len(recorded(out)) >= 7)
    before = recorded(out)
    assert cct.load_results(out).summary is None
    with drive(cluster, work, spec) as driver:
        driver.finish()
    assert before.items() <= recorded(out).items()
    results, expected = cct.load_results(out), cct.load_results(loans_sweep[0] / "out")
    assert comparable(results.trials) == comparable(expected.trials)
    assert results.summary["winner"]["test"] == expected.summary["winner"]["test"]


def test_a_stage_lost_with_its_node_blocks_nobody_and_goes_on_from_its_checkpoint(
    cluster, work, tmp_path
):
    nodes, method = [cluster.add_node(num_cpus=1) for _ in range(2)], "python:methods.py:Lengthy"
    spec = changed(
        LOANS_SPEC,
        concepts={"branch": "suppress", "channel": "keep"},
        space={"method": method},
        methods={method: {"log": str(tmp_path / "fits")}},
        search={**SMALL_SEARCH, "checkpoint_seconds": 0},
    )
    with drive(cluster, work, spec) as driver:
        driver.wait_for(lambda: len(cluster.workers()) == 2 and len(fits(tmp_path / "fits")) == 3)
        stalled = psutil.Process(int(fits(tmp_path / "fits")[0][1]))
        cluster.kill_node(next(node for node in nodes if raylet_of(node) in stalled.parents()))
        driver.finish()
    assert [epoch for epoch, _ in fits(tmp_path / "fits")[:5]] == ["1", "2", "3", "3", "4"]
    assert cct.load_results(tmp_path / "out").summary["trials"] == {
        "ok": 2,
        "failed": 0,
        "pruned": 0,
    }


def test_declared_gpus_are_waited_for_shared_and_asked_for_more_of_when_memory_runs_out(
    cluster, work, tmp_path
):
    cluster.add_node(num_cpus=1)
    write_pictures(work).to_csv(work / "table.csv", index=False)
    (work / "net.py").write_text("import torch\ndef build(): return torch.nn.Conv2d(3, 8, 3)")
    spec = {
        "data": {"kind": "images", "path": "table.csv", "target": "shape"},
        "concepts": {"tint": "suppress"},
        "source": {"name": "python:net.py:build", "image_size": 16, "pooling": "grid"},
        "space": {**HEAD, "method": OWN, "learning_rate": [0.02, 0.04]},
        "methods": {OWN: {"trouble": "memory", "times": 1, "log": str(tmp_path / "fits")}},
        "search": {**SMALL_SEARCH, "trials": 1},
    }
    refused = launch(
        write_spec(work, changed(spec, resources={"gpu": 0.5})),
        "--out",
        tmp_path / "out",
        "--address",
        cluster.address,
    )
    assert refused.returncode == 2
    assert "needs 1 CPU and 0.5 GPU" in refused.stderr
    assert "resources.wait" in refused.stderr

    with drive(cluster, work, changed(spec, resources={"gpu": 0.5, "wait": 120})) as driver:
        driver.wait_for(lambda: "Waiting up to" in driver.output)
        node = cluster.add_node(num_cpus=2, num_gpus=1)
        driver.finish()
    # With two CPUs to a card, `auto` comes to the same half.
    with drive(cluster, work, changed(spec, search={"trials": 2})) as driver:
        driver.finish()
    results = cct.load_results(tmp_path / "out")
    assert results.summary["trials"]["ok"] == 2
    trials = results.trials.set_index("trial_id")
    assert set(trials["status"]) == {"ok"}
    assert {name.rpartition("/")[2] for name in trials["node"]} == {node.node_id[:8]}
    assert trials["gpu_share"]["t00001"] == 1
    assert set(trials["gpu_share"].drop("t00001")) == {0.5}
    if not torch.cuda.is_available():
        assert any("torch found none" in warning for warning in results.summary["warnings"])
    # The features came from the node with the card, and are those that the driver would extract.
    local = Bench(work, spec)
    key = local.task.splits.train.features
    torch.testing.assert_close(
        Store(tmp_path / "out" / "store").get(key).tensors, local.store.get(key).tensors
    )


@pytest.mark.parametrize(
    ("nodes", "share", "slots"),
    [
        ([(8, 0)], 0, 8),
        ([(16, 1), (8, 0)], 0.25, 4),
        ([(3, 1)], 0.3333, 3),
        ([(4, 2), (0, 1)], 0.5, 4),
        ([(2, 4)], 1, 2),
    ],
)
def test_auto_packs_as_many_trials_on_a_card_as_its_cpus_can_feed(nodes, share, slots):
    nodes = [Node(*node) for node in nodes]
    assert gpu_share(ResourceSpec(), nodes) == share
    assert sum(node.slots(1, share) for node in nodes) == slots


@pytest.mark.parametrize(
    ("scheme", "words"), [("", "nothing answers"), ("ray://", "not supported")]
)
def test_a_wrong_address_is_refused_at_once(scheme, words, tmp_path):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"{scheme}127.0.0.1:{deaf.getsockname()[1]}"
        assert words in refusal("sweep", "--address", address, "--out", tmp_path)


def test_features_come_from_the_nodes_with_room_and_else_from_the_driver(
    cluster, work, monkeypatch, capsys
):
    import ray

    for _ in range(2):
        cluster.add_node(num_cpus=1)
    write_pictures(work).to_csv(work / "table.csv", index=False)
    (work / "net.py").write_text(NOTING_NETWORK.format(log=str(work / "nodes")))
    spec = {
        "data": {"kind": "images", "path": "table.csv", "target": "shape"},
        "concepts": {"tint": "suppress"},
        "source": {"name": "python:net.py:build", "image_size": 16, "batch_size": 4},
    }
    bench, executor = Bench(work, spec), RayExecutor(cluster.address)
    expected = bench.store.get(bench.task.splits.train.features).tensors
    files = bench.problem.dataset.splits["train"].inputs

    def processes_that_extract(rounds=1):
        (work / "nodes").write_text("")
        with executor.extractor(bench.problem.source, bench.staged.source) as extract:
            for _ in range(rounds):
                torch.testing.assert_close(extract(files, list(expected), lambda _: None), expected)
                if len(found := set((work / "nodes").read_text().split())) == 2:
                    break
        return found

    def hold_a_node():
        return ray.get(ray.util.placement_group([{"CPU": 1}]).ready())

    with executor.started(ResourceSpec(), bench.store, "extraction"):
        assert len(processes_that_extract(rounds=100) - {str(os.getpid())}) == 2
        hold_a_node()
        assert len(processes_that_extract() - {str(os.getpid())}) == 1
        hold_a_node()
        monkeypatch.setattr("cct.executors.ray.extraction.PATIENCE_SECONDS", 1)
        assert processes_that_extract() == {str(os.getpid())}
    assert "Another job may be using the cluster" in capsys.readouterr().err
