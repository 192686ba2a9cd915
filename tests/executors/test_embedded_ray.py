"""The Ray that cct starts is private, and stops cleanly."""

import ipaddress
import json
import os
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest
from local_cluster import Driver, local_cluster, recorded, title, wait_until
from samples import LOANS_SPEC, changed, refusal, write_loans, write_spec

import cct
from cct.executors.ray.session import JOB_CONFIG, address_to_use, ray_session
from cct.nn.devices import usable_cards

pytestmark = [pytest.mark.ray, pytest.mark.slow]

ENDLESS = changed(
    LOANS_SPEC,
    space={"learning_rate": {"low": 0.01, "high": 0.1}},
    search={"sampler": "tpe", "trials": 10_000, "baseline_trials": 2, "finalists": 1},
)


def test_what_is_handed_to_ray_keeps_it_from_contacting_anyone(monkeypatch, tmp_path):
    """Looked at from outside, because the way to see the probe for real is to let it fire."""
    import ray
    from ray._private import ray_constants

    seen = {}

    def look(**options):
        config = Path("~/ray_bootstrap_config.yaml").expanduser().read_text()
        seen.update(
            options,
            environment=dict(os.environ),
            config=config,
            open=ray_constants.ENABLE_RAY_CLUSTER,
            uploads=ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV,
        )

    monkeypatch.setattr(ray, "init", look)
    monkeypatch.setattr(ray_constants, "ENABLE_RAY_CLUSTER", True)
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in [name for name in os.environ if name.startswith("RAY_")]:
        monkeypatch.delenv(name)
    before = dict(os.environ)
    cores = os.sched_getaffinity(0)
    with ExitStack() as stack:
        stack.callback(os.sched_setaffinity, 0, cores)
        os.sched_setaffinity(0, [min(cores)])
        stack.enter_context(ray_session(None))
        assert (seen["num_cpus"], seen["num_gpus"]) == (1, len(usable_cards()))
        assert os.environ["HOME"] == str(tmp_path)
        assert Path(seen["environment"]["HOME"]).exists()
    assert (seen["address"], seen["include_dashboard"], seen["resources"]) == (
        "local",
        False,
        {"TPU": 0},
    )
    assert (seen["config"].strip(), seen["open"], seen["uploads"]) == ("{}", False, False)
    assert (
        seen["environment"]["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"]
        == seen["environment"]["RAY_USAGE_STATS_ENABLED"]
        == "0"
    )
    assert len(seen["environment"]["RAY_AUTH_TOKEN"]) >= 32
    assert seen["runtime_env"]["env_vars"]["HOME"] == str(tmp_path)
    assert (dict(os.environ), list(tmp_path.iterdir())) == (before, [])


def test_a_ray_job_stays_on_its_cluster_and_keeps_its_own_modules(monkeypatch):
    import ray

    seen = []
    monkeypatch.setattr(ray, "init", lambda **options: seen.append(options))
    assert address_to_use(None) is None
    for given in ({}, {"py_modules": ["gcs://own.zip"]}):
        monkeypatch.setenv(JOB_CONFIG, json.dumps({"runtime_env": given}))
        with ray_session(address_to_use(None)):
            pass
    assert [(each["address"], list(each["runtime_env"])) for each in seen] == [
        ("auto", ["py_modules"]),
        ("auto", []),
    ]


def is_loopback(address):
    address = ipaddress.ip_address(address)
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def stop(driver, number, out):
    family = driver.family()
    before = recorded(out)
    # A terminal sends Ctrl-C to the whole group, and a job scheduler SIGTERM to the one process.
    (os.killpg if number == signal.SIGINT else os.kill)(driver.process.pid, number)
    driver.finish(130)
    assert "Traceback" not in driver.output
    wait_until(lambda: not [each for each in family if title(each)], seconds=10)
    assert before.items() <= recorded(out).items()
    assert len(cct.load_results(out).trials) == len(recorded(out))


def test_a_live_sweep_listens_on_loopback_holds_its_folder_and_stops_cleanly(tmp_path):
    write_loans(tmp_path)
    out = tmp_path / "out"
    command = [write_spec(tmp_path, ENDLESS), "--out", out]
    with Driver(tmp_path / "log", *command) as driver:
        driver.wait_for(lambda: len(recorded(out)) >= 3)
        processes = [psutil.Process(driver.process.pid), *driver.family()]
        sockets = [
            each for process in processes if title(process) for each in process.net_connections()
        ]
        listening = [each.laddr for each in sockets if each.status == psutil.CONN_LISTEN]
        assert len(listening) >= 3
        assert [address for address in listening if not is_loopback(address.ip)] == []
        assert "A sweep is running" in refusal("sweep", *command)
        assert "A sweep is running" in refusal("store", "clean", out)
        stop(driver, signal.SIGINT, out)


def test_an_interrupted_or_terminated_sweep_goes_on_and_grows(tmp_path):
    write_loans(tmp_path)
    out = tmp_path / "out"
    command = [write_spec(tmp_path, ENDLESS), "--out", out]
    with Driver(tmp_path / "log", *command) as driver:
        driver.wait_for(lambda: len(recorded(out)) >= 3)
        stop(driver, signal.SIGINT, out)

    so_far = len(recorded(out))
    with Driver(tmp_path / "log", *command) as driver:
        driver.wait_for(lambda: len(recorded(out)) > so_far)
        stop(driver, signal.SIGTERM, out)

    total = len(recorded(out)) + 2
    first = cct.sweep(command[0], out, trials=total).summary
    assert (sum(first["trials"].values()), first["test_reads"]) == (total, 1)
    second = cct.sweep(command[0], out, trials=total + 1, overrides={"store.max_gb": 1e-4}).summary
    assert (sum(second["trials"].values()), second["test_reads"]) == (total + 1, 2)
    assert sum(path.stat().st_size for path in (out / "store").rglob("*") if path.is_file()) <= 1e5


def test_a_request_that_this_machine_cannot_meet_is_explained(tmp_path):
    write_loans(tmp_path)
    with pytest.raises(cct.InputError, match="No node can run a trial that needs 4096 CPU"):
        cct.sweep(
            write_spec(tmp_path, changed(LOANS_SPEC, resources={"cpu": 4096})), tmp_path / "out"
        )


CALLER = """
import logging, os, random, signal, sys
import numpy, torch
import cct

def state():
    draws = random.getstate(), numpy.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
    hooks = sys.excepthook, signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)
    return draws, hooks, dict(os.environ), torch.get_num_threads(), os.getcwd()

spec, out, address = sys.argv[1:]
before = state()
cct.sweep(spec, out, trials=1)
assert state() == before
os.environ["RAY_AUTH_TOKEN"] = os.environ["CLUSTER_TOKEN"]
assert cct.sweep(spec, out, trials=2, address=address).summary["trials"]["ok"] == 2
"""


def test_a_caller_with_a_long_tmpdir_is_left_as_it_was_and_can_then_join_a_cluster(tmp_path):
    write_loans(tmp_path)
    search = {"reruns": 0, "baselines": "no_edit", "baseline_trials": 1}
    spec = write_spec(tmp_path, changed(LOANS_SPEC, search=search))
    (scratch := tmp_path / "a-folder-for-one-job-with-a-rather-long-name").mkdir()
    with local_cluster() as cluster:
        cluster.add_node(num_cpus=1)
        variables = os.environ | {"TMPDIR": str(scratch)}
        variables["CLUSTER_TOKEN"] = variables.pop("RAY_AUTH_TOKEN")
        command = [sys.executable, "-c", CALLER, spec, tmp_path / "out", cluster.address]
        ended = subprocess.run(
            command, env=variables, capture_output=True, text=True, timeout=300, check=False
        )
    assert ended.returncode == 0, ended.stderr
    assert list(scratch.glob("ray/session_*/logs"))


def test_trials_get_as_much_of_a_busy_machine_as_other_programs():
    import ray

    with ray_session(None):
        assert ray.get(ray.remote(lambda: os.nice(0)).remote()) == os.nice(0)
