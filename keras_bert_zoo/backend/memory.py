"""Gives freed memory back to the system."""

import ctypes
import gc


def release_freed() -> None:
    """glibc keeps what loading a graph has freed, which for BERT-base is 0.3 GB."""
    gc.collect()  # a graph's objects refer to each other
    trim()


def trim() -> None:
    """Returns the free pages inside glibc's heaps. Other threads run meanwhile."""
    if malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        malloc_trim(0)
