"""Tunes the garbage collector and the memory allocator in processes that cct owns.

Importing torch, Ray and pandas makes a million objects that live to the end. Walking them again
and again, at the start and at the exit, takes about 2 of the 7.5 CPU seconds that the imports cost.
"""

import ctypes
import gc
import os
import sys

WHILE_IMPORTING = 100_000
"""The allocations between collections during imports. It is far above Python's default."""
USUAL = gc.get_threshold()


def collect_rarely() -> None:
    gc.set_threshold(WHILE_IMPORTING)


def freeze_objects() -> None:
    """Exclude all existing objects from future collections."""
    gc.freeze()
    gc.set_threshold(*USUAL)


def return_freed_memory() -> None:
    """Hand freed memory back to the system. glibc keeps it, which triples a worker's size."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def use_huge_pages() -> None:
    """Make torch allocate large tensors in Linux's huge memory pages, also in child processes.

    Call it before torch allocates a tensor. With ordinary pages, computing metrics on a language
    model's logits spends most of its time on page faults.
    """
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
