"""Starting a private Ray on this machine, or joining the user's cluster."""

import logging
import os
import secrets
import socket
import sys
from collections.abc import Iterator, Mapping
from contextlib import chdir, contextmanager
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from cct.errors import InputError, first_line

PACKAGE = Path(__file__).parents[1]
CONNECT_SECONDS = 5

QUIET_TUNE = {
    "RAY_AIR_NEW_OUTPUT": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    # The journal is our checkpoint, and we decide how many trials are pending.
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000",
    "TUNE_MAX_PENDING_TRIALS_PG": "10000",
}


@contextmanager
def environment(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@cache
def _token() -> str:
    """Ray reads it once in a process. Without one, it writes its own into the user's home."""
    return secrets.token_hex(32)


def private_environment() -> dict[str, str]:
    return {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Despite its name, this binds to loopback.
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "disabled://",
        # Workers started ahead lack our runtime environment, and would never be used.
        "RAY_enable_worker_prestart": "0",
        "RAY_prestart_worker_first_driver": "0",
        "RAY_AUTH_TOKEN": os.environ.get("RAY_AUTH_TOKEN") or _token(),
    }


@contextmanager
def private_home() -> Iterator[dict[str, str]]:
    """Unless its home holds this file, Ray asks the clouds' metadata addresses where it is."""
    with TemporaryDirectory(prefix="cct-ray-") as home:
        (Path(home) / "ray_bootstrap_config.yaml").write_text("{}\n")
        yield {"HOME": home}


@contextmanager
def _switched_off(constant: str) -> Iterator[None]:
    """Ray read its variables when it was first imported, which may have been before now."""
    from ray._private import ray_constants

    before = getattr(ray_constants, constant)
    setattr(ray_constants, constant, False)
    try:
        yield
    finally:
        setattr(ray_constants, constant, before)


def _init(**options: Any) -> None:
    import ray

    # Under `uv run`, Ray would send the working folder to every worker, the user's data included.
    with _switched_off("RAY_ENABLE_UV_RUN_RUNTIME_ENV"):
        ray.init(log_to_driver=False, logging_level=logging.CRITICAL, **options)


@contextmanager
def _embedded() -> Iterator[None]:
    with (
        environment(private_environment()),
        private_home() as home,
        _switched_off("ENABLE_RAY_CLUSTER"),
    ):
        import ray

        for_workers = {
            "HOME": str(Path.home()),
            "PYTHONPATH": os.pathsep.join(
                filter(None, [str(PACKAGE.parent), os.environ.get("PYTHONPATH")])
            ),
        }
        try:
            with environment(home):
                _init(
                    address="local",
                    include_dashboard=False,
                    resources={"TPU": 0},  # Looking for TPUs is a second probe.
                    object_store_memory=512 * 2**20,
                    runtime_env={
                        "env_vars": for_workers,
                        "worker_process_setup_hook": "cct.collector.expect_imports",
                    },
                )
            yield
        finally:
            ray.shutdown()


def check_address(address: str) -> None:
    """Ray itself would retry a wrong address for minutes."""
    if address == "auto":
        return
    host, _, port = address.rpartition(":")
    if "://" in address or not host or not port.isdigit() or int(port) > 65535:
        raise InputError(
            f"--address: '{address}' is not HOST:PORT or `auto`. Run cct on a node of the cluster, "
            "or through `ray job submit`; Ray Client addresses are not supported."
        )
    try:
        socket.create_connection((host.strip("[]"), int(port)), CONNECT_SECONDS).close()
    except OSError as error:
        raise InputError(
            f"--address: nothing answers at {address} ({error.strerror or error}). Give the "
            "address that `ray start --head` printed."
        ) from None


@contextmanager
def _joined(address: str) -> Iterator[None]:
    import ray

    try:
        try:
            # Ray puts the working folder first on workers' paths, where an old checkout could be.
            with TemporaryDirectory() as empty, chdir(empty):
                _init(address=address, runtime_env={"py_modules": [str(PACKAGE)]})
        except (OSError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
            raise InputError(
                f"--address: could not join {address} ({first_line(error)}). Run cct on a node of "
                "the cluster, with its Ray and Python versions and its token."
            ) from None
        yield
    finally:
        ray.shutdown()


@contextmanager
def ray_session(address: str | None) -> Iterator[None]:
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        raise InputError(
            "Ray is already running in this process, and cct starts or joins it itself. "
            "Call ray.shutdown() first, and pass a cluster's address as `address`."
        )
    with environment(QUIET_TUNE), _embedded() if address is None else _joined(address):
        yield
