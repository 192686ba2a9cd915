"""`--out` on a real S3-compatible server, on loopback."""

import json
import shutil
import socket
import subprocess
import uuid

import pandas as pd
import pytest
from local_cluster import Driver, wait_until
from pyarrow import fs
from samples import LOANS_SPEC, changed, cli, comparable, refusal, write_loans, write_spec

import cct
from cct.records.folder import hold_folder
from cct.storage.remote import LEASE_FILE, Remote, inside, shown

pytestmark = [pytest.mark.ray, pytest.mark.slow]

SECRET = "not-to-be-shown"


def free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [each.getsockname()[1] for each in sockets]
    for each in sockets:
        each.close()
    return ports


def answers(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture(scope="module")
def endpoint(tmp_path_factory):
    if not shutil.which("weed"):
        pytest.skip("SeaweedFS, which serves S3 here, is not installed")
    folder = tmp_path_factory.mktemp("seaweedfs")
    user = {
        "name": "cct",
        "credentials": [{"accessKey": "cct", "secretKey": SECRET}],
        "actions": ["Admin"],
    }
    (folder / "s3.json").write_text(json.dumps({"identities": [user]}))
    names = [
        f"{part}.port{kind}"
        for part in ("s3", "master", "volume", "filer")
        for kind in ("", ".grpc")
    ]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    command = [
        *(
            "weed",
            "server",
            "-s3",
            "-ip=127.0.0.1",
            "-master.telemetry=false",
            "-s3.port.iceberg=0",
        ),
        *(f"-dir={folder}", "-s3.config=s3.json", "-master.volumeSizeLimitMB=64", "-volume.max=0"),
        "-master.electionTimeout=1s",
        *(f"-{name}={port}" for name, port in ports.items()),
    ]
    with subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL) as server:
        try:
            wait_until(lambda: answers(ports["s3.port"]), seconds=60)
            yield f"endpoint_override=127.0.0.1:{ports['s3.port']}&scheme=http&region=us-east-1"
        finally:
            server.kill()


@pytest.fixture
def uri(endpoint, tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("CCT_CACHE", str(tmp_path / "cache"))
    location = f"s3://cct:{SECRET}@{uuid.uuid4().hex}/run?{endpoint}"
    system, path = fs.FileSystem.from_uri(f"{location}&allow_bucket_creation=true")
    system.create_dir(path.partition("/")[0])
    # A new server stalls its first overwrite for longer than a lease may be silent.
    for content in (b"first", b"second"):
        Remote(location.replace("/run?", "/warm?")).write("up", content)
    return location


def test_a_sweep_on_s3_survives_its_driver_and_its_machine(uri, tmp_path, loans_sweep):
    write_loans(tmp_path)
    command, remote = [write_spec(tmp_path, LOANS_SPEC), "--out", uri], Remote(uri)
    with Driver(tmp_path / "log", *command) as driver:
        driver.wait_for(lambda: sum("trial-" in name for name in remote.files("journal")) >= 3)
    before = {name: remote.read(name) for name in remote.files("journal") if "trial-" in name}
    shutil.rmtree(tmp_path / "cache")
    with Driver(tmp_path / "log", *command) as driver:
        driver.finish()
    assert SECRET not in driver.output
    assert all(remote.read(name) == content for name, content in before.items())
    assert not any(SECRET.encode() in remote.read(name) for name in remote.files(""))
    assert LEASE_FILE not in remote.files("journal")
    assert any("tfevents" in name for name in remote.files("tensorboard"))

    results, test = cct.load_results(uri), pd.read_csv(tmp_path / "test.csv")
    assert comparable(results.trials) == comparable(cct.load_results(loans_sweep[0] / "out").trials)
    predicted = cct.load_model(uri.replace("/run?", "/run/model?")).predict(test)
    assert (predicted == test["approved"]).mean() == results.summary["winner"]["test"]["accuracy"][
        "mean"
    ]
    assert (
        cli(
            "export", uri, "--trial", results.trials["trial_id"][0], "--to", tmp_path / "first"
        ).exit_code
        == 0
    )


def test_a_matrix_on_s3_has_each_answer_and_its_figure(uri, tmp_path, monkeypatch):
    monkeypatch.delenv("CCT_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    write_loans(tmp_path)
    spec = changed(LOANS_SPEC, search={"trials": 1, "reruns": 0, "baselines": []})
    spec = write_spec(tmp_path, spec | {"matrix": {"space.epochs": [2, 3]}})
    with Driver(tmp_path / "log", spec, "--out", uri) as driver:
        driver.finish()
    sweeps = cct.load_results(uri).summary["sweeps"]
    assert [sweep["winner"]["params"]["epochs"] for sweep in sweeps] == [2, 3]
    assert Remote(uri).read("figures/by_setting.png").startswith(b"\x89PNG")
    assert list(tmp_path.rglob("*.safetensors")) == []
    exported = cli(
        "export", inside(uri, "epochs=3"), "--trial", "winner", "--to", tmp_path / "model"
    )
    assert (exported.exit_code, "trained again" in exported.stderr) == (0, False)


def test_a_second_driver_is_refused_and_one_that_was_taken_over_stops(uri, tmp_path):
    write_loans(tmp_path)
    with hold_folder(uri) as folder:
        assert "A sweep is running" in refusal(
            "sweep", write_spec(tmp_path, LOANS_SPEC), "--out", uri
        )
        wait_until(lambda: Remote(uri).write(LEASE_FILE, b"another driver") or folder.lost.wait(3))
        with pytest.raises(cct.SweepError, match="taken over"):
            folder.write("summary.json", b"{}")


def test_wrong_credentials_are_refused_without_showing_them(uri, tmp_path):
    write_loans(tmp_path)
    message = refusal(
        "sweep", write_spec(tmp_path, LOANS_SPEC), "--out", uri.replace(SECRET, f"{SECRET}-wrong")
    )
    assert "credentials" in message
    assert SECRET not in message


@pytest.mark.parametrize(
    ("location", "expected"),
    [
        (f"s3://key:{SECRET}@bucket/runs?region=x", "s3://bucket/runs"),
        (f"abfs://account:{SECRET}@host/container/runs", "abfs://host/container/runs"),
        (f"abfss://container@account/runs?sig={SECRET}", "abfss://container@account/runs"),
    ],
)
def test_a_uri_is_shown_without_credentials_but_with_its_container(location, expected):
    assert shown(location) == expected
