"""Fast interpreter shutdown for the processes that vqaflow starts."""

import atexit
import gc
import sys


def skip_gc_at_exit() -> None:
    """Skip the garbage collection at exit, which spends 1 to 2 s on torch's reference cycles."""
    atexit.register(freeze_objects)


def freeze_objects() -> None:
    """Exempt all objects from collection, unless triton's bindings would report them as leaks."""
    if "triton" not in sys.modules:
        gc.freeze()
