"""Tunes Python's garbage collector, in processes that cct owns.

Importing torch, Ray and pandas makes a million objects that live to the end. Walking them again
and again, at the start and at the exit, takes about 2 of the 7.5 CPU seconds that the imports cost.
"""

import gc

WHILE_IMPORTING = 100_000
"""The allocations between collections during imports. It is far above Python's default."""
USUAL = gc.get_threshold()


def collect_rarely() -> None:
    gc.set_threshold(WHILE_IMPORTING)


def freeze() -> None:
    """Exclude all existing objects from future collections."""
    gc.freeze()
    gc.set_threshold(*USUAL)
