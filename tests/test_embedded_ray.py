"""The Ray that cct starts is private, and stops cleanly."""

import ipaddress
import os
import signal
from pathlib import Path

import psutil
import pytest
from local_cluster import Driver, recorded, title, wait_until
from samples import LOANS_SPEC, changed, refusal, write_loans, write_spec

import cct
from cct.search.ray_session import ray_session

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
    with ray_session(None):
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


@pytest.mark.slow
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
