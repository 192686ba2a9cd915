"""A real Ray cluster of several nodes on this machine, as private as cct's embedded Ray."""

import ctypes
import os
import signal
import subprocess
import time
from contextlib import contextmanager, nullcontext, suppress

import psutil
from samples import launch_command

from cct.executors.ray.session import environment, private_environment, private_home

NEW_MOUNT_NAMESPACE, OWN_WORKING_FOLDER = 0x20000, 0x200
QUICK_TO_NOTICE_A_LOSS = {
    "health_check_initial_delay_ms": 0,
    "health_check_period_ms": 1000,
    "health_check_failure_threshold": 3,
}


class LocalCluster:
    def __init__(self, cluster):
        self._cluster = cluster
        self.address = cluster.address
        self.dashboard, self.head = cluster.webui_url, cluster.head_node

    def add_node(self, hidden=(), **resources):
        """The node sees the `hidden` folders empty, which needs root."""
        with hiding(hidden) if hidden else nullcontext():
            return self._cluster.add_node(
                object_store_memory=10**8, resources={"TPU": 0}, **resources
            )

    def kill_node(self, node):
        """`kill -9` for the node's raylet and all its workers."""
        raylet = raylet_of(node)
        kill(raylet, *raylet.children(recursive=True))
        self._cluster.remove_node(node, allow_graceful=False)

    def workers(self):
        """The processes that are running a trial."""
        raylets = [raylet_of(node) for node in self._cluster.worker_nodes]
        return [
            process
            for raylet in raylets
            for process in raylet.children(recursive=True)
            if ".train" in title(process)
        ]


@contextmanager
def hiding(folders):
    """Processes started inside get a mount namespace in which these folders are empty."""
    libc, here = ctypes.CDLL(None), os.getcwd()
    with open("/proc/thread-self/ns/mnt") as original:
        if libc.unshare(NEW_MOUNT_NAMESPACE):
            raise PermissionError("a mount namespace needs root")
        try:
            os.chdir("/")
            subprocess.run(["mount", "--make-rprivate", "/"], check=True)
            for folder in folders:
                subprocess.run(["mount", "-t", "tmpfs", "tmpfs", folder], check=True)
            yield
        finally:
            libc.unshare(
                OWN_WORKING_FOLDER
            )  # Threads started meanwhile share it, and would prevent this.
            assert libc.setns(original.fileno(), NEW_MOUNT_NAMESPACE) == 0
            os.chdir(here)


@contextmanager
def local_cluster(*, has_dashboard=False, head_cpus=0):
    """By default the head has no CPUs, so trials run on nodes that have only what is shipped."""
    with environment(private_environment()), private_home() as home, environment(home):
        from ray._private import ray_constants
        from ray.cluster_utils import Cluster

        ray_constants.ENABLE_RAY_CLUSTER = False
        head = {
            "num_cpus": head_cpus,
            "include_dashboard": has_dashboard,
            "resources": {"TPU": 0},
            "object_store_memory": 2 * 10**8,
            "_system_config": QUICK_TO_NOTICE_A_LOSS,
        }
        cluster = Cluster(initialize_head=True, head_node_args=head)
        try:
            yield LocalCluster(cluster)
        finally:
            started = psutil.Process().children(recursive=True)
            cluster.shutdown()
            kill(*(process for process in started if "ray" in title(process)))


def raylet_of(node):
    return psutil.Process(node.all_processes["raylet"][0].process.pid)


def title(process):
    with suppress(psutil.Error):
        return " ".join(process.cmdline())
    return ""


def kill(*processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(signal.SIGKILL)


def wait_until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.1)
    return found


class Driver:
    """A sweep in a process group of its own, whose output goes to `log`."""

    def __init__(self, log, *arguments):
        self._log = log
        with log.open("w") as file:
            self.process = subprocess.Popen(
                launch_command(*arguments), stdout=file, stderr=file, start_new_session=True
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    @property
    def output(self):
        return self._log.read_text()

    def wait_for(self, condition):
        wait_until(lambda: condition() or self.process.poll() is not None)
        assert self.process.poll() is None, self.output

    def family(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def kill(self):
        if self.process.poll() is None:
            kill(psutil.Process(self.process.pid), *self.family())
        self.process.wait()

    def finish(self, status=0, seconds=400):
        assert self.process.wait(seconds) == status, self.output


def recorded(out):
    """The journal's trial files and their content."""
    return {path.name: path.read_bytes() for path in (out / "journal").glob("trial-*.json")}
