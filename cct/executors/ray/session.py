"""Starts a private local Ray, joins the user's cluster, or reuses an existing connection."""

import json
import logging
import os
import secrets
import socket
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import chdir, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from cct.core.cores import usable_cores
from cct.core.errors import InputError, first_line
from cct.nn.devices import usable_cards

PACKAGE = Path(__file__).parents[2]
JOB_CONFIG = "RAY_JOB_CONFIG_JSON_ENV_VAR"
"""The environment variable that is set when cct runs under `ray job submit`."""
CONNECT_SECONDS = 5
"""How long a cluster's address gets to accept a connection. A live one needs far less."""
OBJECT_STORE_BYTES = 512 * 2**20
"""The size of a private Ray's object store. Features go through files, so it can be small."""
LONGEST_TEMPORARY_PATH = 30
"""A Unix socket's path holds about 105 bytes, and Ray adds about 70 to the temporary folder's."""
SHORT_PLACES = ("/tmp", "/var/tmp", "/dev/shm")

QUIET_TUNE = {
    "RAY_AIR_NEW_OUTPUT": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    # Turn off Tune's checkpoints and its limit on pending trials, because cct handles both itself.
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


def private_environment() -> dict[str, str]:
    return {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # This makes Ray listen on loopback only.
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "disabled://",
        # Ray's prestarted workers lack cct's runtime environment, so they would never be used.
        "RAY_enable_worker_prestart": "0",
        "RAY_prestart_worker_first_driver": "0",
        # Run workers at normal CPU priority. Ray's default is a nice value of 15, at which a worker
        # gets only about 3% of a core that another busy process is also using.
        "RAY_worker_niceness": "0",
        # Without a token, Ray writes its own into the user's home.
        "RAY_AUTH_TOKEN": os.environ.get("RAY_AUTH_TOKEN") or secrets.token_hex(32),
    }


@contextmanager
def private_home() -> Iterator[dict[str, str]]:
    """Make a home folder with an empty cluster config, which stops Ray querying cloud metadata."""
    with TemporaryDirectory(prefix="cct-ray-") as home:
        (Path(home) / "ray_bootstrap_config.yaml").write_text("{}\n")
        yield {"HOME": home}


@contextmanager
def _switched_off(constant: str) -> Iterator[None]:
    """Disable a Ray setting directly, since Ray reads environment variables only on import."""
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
def _short_temporary_folder() -> Iterator[dict[str, str]]:
    """Give Ray a short link to the temporary folder if its path is too long for Unix sockets."""
    usual = os.environ.get("RAY_TMPDIR") or tempfile.gettempdir()
    if len(os.fsencode(usual)) <= LONGEST_TEMPORARY_PATH or os.name == "nt":
        yield {}
        return
    place = next(filter(lambda each: os.access(each, os.W_OK), SHORT_PLACES), None)
    if place is None:
        raise InputError(
            f"The path {usual} is too long for Ray's sockets. Set RAY_TMPDIR to a folder whose "
            f"path has at most {LONGEST_TEMPORARY_PATH} characters."
        )
    with TemporaryDirectory(prefix="cct-", dir=place) as short:
        link = Path(short) / "t"
        link.symlink_to(Path(usual).absolute())
        yield {"RAY_TMPDIR": str(link)}


@contextmanager
def _fresh_token() -> Iterator[None]:
    """Clear Ray's cached authentication token, which it would send to every later cluster."""
    from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

    AuthenticationTokenLoader.instance().reset_cache()
    try:
        yield
    finally:
        AuthenticationTokenLoader.instance().reset_cache()


def _only(cards: list[int]) -> dict[str, str]:
    """Return the environment variables that hide all GPUs except the given ones."""
    if cards == list(range(len(cards))):
        return {}
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = [visible.split(",")[card] if visible else str(card) for card in cards]
    return {"CUDA_VISIBLE_DEVICES": ",".join(names)}


@contextmanager
def _embedded() -> Iterator[None]:
    import ray

    cards = usable_cards()
    with (
        _short_temporary_folder() as temporary,
        environment(private_environment() | temporary | _only(cards)),
        private_home() as home,
        _switched_off("ENABLE_RAY_CLUSTER"),
    ):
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
                    # Ray's own detection counts cores and GPUs that this process cannot use.
                    num_cpus=usable_cores(),
                    num_gpus=len(cards),
                    resources={"TPU": 0},  # Ray would query cloud metadata to find TPUs.
                    object_store_memory=OBJECT_STORE_BYTES,
                    runtime_env={
                        "env_vars": for_workers,
                        "worker_process_setup_hook": "cct.core.memory.collect_rarely",
                    },
                )
            yield
        finally:
            ray.shutdown()


def check_address(address: str) -> None:
    """Fail at once on a wrong address, which Ray itself would retry for minutes."""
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

    # Ship cct to the workers, unless the Ray job has `py_modules` already: Ray refuses a second
    # list, so such a job must include cct in its own.
    job = json.loads(os.environ.get(JOB_CONFIG, "{}")).get("runtime_env") or {}
    runtime_env = {} if job.get("py_modules") else {"py_modules": [str(PACKAGE)]}
    try:
        try:
            # Ray puts the working folder first on workers' paths, where an old checkout could be.
            with TemporaryDirectory() as empty, chdir(empty):
                _init(address=address, runtime_env=runtime_env)
        except (OSError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
            raise InputError(
                f"--address: could not join {address} ({first_line(error)}). Run cct on a node of "
                "the cluster, with its Ray and Python versions and its token."
            ) from None
        yield
    finally:
        ray.shutdown()


def is_running() -> bool:
    return "ray" in sys.modules and bool(sys.modules["ray"].is_initialized())


def address_to_use(given: str | None) -> str | None:
    """Return the address of the cluster to use, or None to start a private local Ray."""
    if is_running():
        joined = sys.modules["ray"].get_runtime_context().gcs_address
        if given not in (None, "auto", joined):
            raise InputError(
                f"This process has joined the Ray at {joined}. Leave `address` out to use it, or "
                "call ray.shutdown() first."
            )
        return str(joined)
    if given is not None:
        check_address(given)
    return given or ("auto" if JOB_CONFIG in os.environ else None)


def _check_workers_have_cct() -> None:
    """Check that workers can import cct, which cannot be shipped to a Ray the caller started."""
    import ray

    def installed() -> bool:
        from importlib.util import find_spec

        return find_spec("cct") is not None

    if not ray.get(ray.remote(installed).options(num_cpus=0).remote()):
        raise InputError(
            "The workers of the running Ray cannot import cct. Install it on every node, or start "
            'Ray with runtime_env={"py_modules": [cct]}.'
        )


@contextmanager
def ray_session(address: str | None) -> Iterator[None]:
    with environment(QUIET_TUNE):
        if is_running():
            _check_workers_have_cct()
            yield
        else:
            with _fresh_token(), _embedded() if address is None else _joined(address):
                yield
