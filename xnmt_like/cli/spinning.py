"""Lets idle OpenMP threads spin only while no other program wants their cores.

A thread that spins starts on the next operation at once, where one that sleeps has to be woken. But while it spins on a
core that its partner needs, training is many times slower. Neither changes a result.

GNU OpenMP fixes its spin count at start, with one documented exception: it hardly spins while it has more threads than
there are CPUs. So a second, idle team of threads is kept for as long as ours have to wait for cores.
"""

import ctypes
import os
import threading
import time
from contextlib import suppress
from pathlib import Path

_SECONDS_BETWEEN_LOOKS = 0.2
_SECONDS_OF_CALM = 3  # before spinning again
_MOST_WAITING = 0.15  # of the time, summed over our threads


def limit_spinning() -> None:
    """Call it before torch is imported, which is when OpenMP reads its settings."""
    if "OMP_WAIT_POLICY" in os.environ or "GOMP_SPINCOUNT" in os.environ:
        return
    os.environ.setdefault("KMP_BLOCKTIME", "1")  # Intel's and LLVM's OpenMP
    if not any(_seconds_waited().values()):
        os.environ["GOMP_SPINCOUNT"] = "1000"
        return
    import torch  # noqa: F401

    if hasattr(ctypes.CDLL(None), "GOMP_parallel"):
        threading.Thread(target=_watch, name="spin watcher", daemon=True).start()


def _watch() -> None:
    while True:
        if _cores_are_contended():
            # A team lasts as long as the thread that started it.
            holder = threading.Thread(target=_hold_an_idle_team, daemon=True)
            holder.start()
            holder.join()


def _hold_an_idle_team() -> None:
    libraries = ctypes.CDLL(None)
    libraries.GOMP_parallel(libraries.free, None, (os.cpu_count() or 1) + 1, 0)  # free(NULL) does nothing
    looks = round(_SECONDS_OF_CALM / _SECONDS_BETWEEN_LOOKS)
    while any(_cores_are_contended() for _ in range(looks)):
        pass


def _cores_are_contended() -> bool:
    before = _seconds_waited()
    time.sleep(_SECONDS_BETWEEN_LOOKS)
    waited = sum(seconds - before.get(thread, seconds) for thread, seconds in _seconds_waited().items())
    return waited > _MOST_WAITING * _SECONDS_BETWEEN_LOOKS


def _seconds_waited() -> dict[str, float]:
    """How long each of our threads has been ready to run but without a core. Empty where Linux does not tell."""
    waited = {}
    with suppress(OSError):
        for thread in os.listdir("/proc/self/task"):
            with suppress(OSError):  # it has ended meanwhile
                waited[thread] = int(Path(f"/proc/self/task/{thread}/schedstat").read_bytes().split()[1]) / 1e9
    return waited
