import multiprocessing
import os
import time

import pytest
import torch

from cct.storage.store import Artifact, Batches, Key, MissingStageError, Store
from cct.storage.upkeep import list_entries, trim

KEY = Key.of("target", 1, {"rate": 0.1})


def artifact(value=1.0, size=1000):
    return Artifact({"x": torch.full((size,), value), "count": torch.tensor(3)}, {"note": value})


def test_a_key_depends_on_everything_and_is_never_rounded():
    others = [
        Key.of("gates", 1, {"rate": 0.1}),
        Key.of("target", 2, {"rate": 0.1}),
        Key.of("target", 1, {"rate": 0.1 + 1e-16}),
        Key.of("target", 1, {"rate": 0.1}, [KEY]),
    ]
    assert len({key.digest for key in [KEY, *others]}) == 5
    assert Key.of("target", 1, {"a": 1, "b": 2}) == Key.of("target", 1, {"b": 2, "a": 1})


def compute_slowly(folder, seconds):
    def compute():
        with open(folder / "log", "a") as log:
            log.write("computed\n")
        time.sleep(seconds)
        return artifact()

    Store(folder).get_or_compute(KEY, compute)


@pytest.mark.slow
def test_processes_that_race_compute_once(tmp_path):
    racers = [
        multiprocessing.get_context("spawn").Process(target=compute_slowly, args=(tmp_path, 1.5))
        for _ in range(2)
    ]
    for racer in racers:
        racer.start()
    for racer in racers:
        racer.join()
    assert [racer.exitcode for racer in racers] == [0, 0]
    assert (tmp_path / "log").read_text() == "computed\n"


@pytest.mark.slow
def test_a_process_that_dies_computing_blocks_nobody(tmp_path):
    doomed = multiprocessing.get_context("spawn").Process(
        target=compute_slowly, args=(tmp_path, 600)
    )
    doomed.start()
    while doomed.is_alive() and not (tmp_path / "log").exists():
        time.sleep(0.05)
    doomed.kill()
    assert Store(tmp_path).get_or_compute(KEY, lambda: artifact(2.0)).notes == {"note": 2.0}


def test_a_failed_computation_leaves_nothing(tmp_path):
    with pytest.raises(ZeroDivisionError):
        Store(tmp_path).get_or_compute(KEY, lambda: 1 / 0)
    with pytest.raises(MissingStageError):
        Store(tmp_path).get(KEY)


@pytest.mark.parametrize(
    "damage",
    [
        lambda b: b"",
        lambda b: b[:-10],
        lambda b: b[:-50] + b"\x01" + b[-49:],
        lambda b: b.replace(b"1.0", b"7.0"),
    ],
    ids=["emptied", "cut short", "one byte of a tensor", "a note"],
)
def test_a_damaged_entry_is_computed_again(tmp_path, damage):
    store = Store(tmp_path)
    store.put(KEY, artifact(1.0))
    assert store.get_or_compute(KEY, lambda: artifact(2.0)).notes["note"] == 1.0
    store.path(KEY).write_bytes(damage(store.path(KEY).read_bytes()))
    assert Store(tmp_path).get_or_compute(KEY, lambda: artifact(2.0)).tensors["x"][0] == 2.0


def test_trimming_takes_the_least_recently_used_and_only_our_files(tmp_path):
    store = Store(tmp_path)
    keys = [
        Key.of(stage, 1, {"n": n})
        for n, stage in enumerate(["features", "target", "target", "target"])
    ]
    for age, key in enumerate(keys):
        store.put(key, artifact(size=250_000))
        os.utime(store.path(key), (age, age))
    store.get(keys[1])
    (tmp_path / "target" / "mine.safetensors").write_text("not the store's")
    trim(tmp_path, 0.0035, spared=["features"])
    assert [store.path(key).exists() for key in keys] == [True, True, False, True]
    trim(tmp_path, 0)
    assert list_entries(tmp_path) == []
    assert (tmp_path / "target" / "mine.safetensors").exists()


def test_an_entry_written_in_batches_is_the_whole_tensor_and_has_a_checksum(tmp_path):
    whole = torch.randn(25, 3).half()
    found = Store(tmp_path).get_or_compute(KEY, lambda: Batches("x", 25, iter(whole.split(10))))
    assert torch.equal(found.tensors["x"], whole)
    path = Store(tmp_path).path(KEY)
    content = path.read_bytes()
    path.unlink()
    path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    assert Store(tmp_path).find(KEY) is None
