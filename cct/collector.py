"""Python's garbage collector, in processes that are ours alone.

Importing torch, Ray and pandas makes a million objects that live to the end. Walking them again
and again costs over a second at the start, and as much at the exit.
"""

import gc

WHILE_IMPORTING, USUAL = 100_000, gc.get_threshold()


def expect_imports() -> None:
    gc.set_threshold(WHILE_IMPORTING)


def settle() -> None:
    """What is alive now is never walked again."""
    gc.freeze()
    gc.set_threshold(*USUAL)
