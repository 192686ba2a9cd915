"""Context managers that restore the caller's signal handlers and global state after a sweep."""

import logging
import os
import random
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np


@contextmanager
def handling_signals(
    handler: Callable[[int, Any], None] = signal.default_int_handler,
) -> Iterator[None]:
    """Handle SIGINT and SIGTERM alike, by default as Ctrl-C."""
    is_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if is_main else ()
    before = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier or signal.SIG_DFL)


@contextmanager
def process_state_kept() -> Iterator[None]:
    """Restore the random states, environment and hooks that Ray, torch and Optuna change."""
    environment, hook = dict(os.environ), sys.excepthook
    python_state, numpy_state = random.getstate(), np.random.get_state()
    optuna_level = logging.getLogger("optuna").level or logging.INFO
    try:
        import torch

        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        sys.excepthook = hook
        logging.getLogger("optuna").setLevel(optuna_level)
        for name in os.environ.keys() - environment.keys():
            del os.environ[name]
        os.environ.update(environment)
