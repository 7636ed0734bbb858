"""Child processes, and priorities."""

import ctypes
import multiprocessing
import os
import signal
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress

ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
PR_SET_PDEATHSIG = 1
REAL_TIME_PRIORITY = 20  # below the kernel's interrupt threads, which USB needs


def take_real_time(thread_id: int = 0) -> None:
    """For a thread and what it starts, if the user may. Start-up work at this priority starves a whole core."""
    with suppress(OSError):
        os.sched_setscheduler(thread_id, os.SCHED_FIFO, os.sched_param(REAL_TIME_PRIORITY))


def die_with_parent(by: signal.Signals = signal.SIGTERM) -> None:
    """Get a signal when the parent ends, even if it is killed."""
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, by)


@contextmanager
def block_sigint() -> Iterator[None]:
    """Those started in here never hear Ctrl-C, not even while they import. The parent ends them."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def background_pool(workers: int = 1) -> ProcessPoolExecutor:
    """Processes of a lower priority. They start at the first job, and end with the thread that gave it."""
    return ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _start_in_background)


def end_pools(*pools: ProcessPoolExecutor) -> None:
    """All of this process's, without waiting for their jobs."""
    for worker in multiprocessing.active_children():
        worker.kill()
    for pool in pools:
        pool.shutdown(cancel_futures=True)


def _start_in_background() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    die_with_parent(signal.SIGKILL)
    os.nice(5)


def module_arguments(module: str) -> list[str]:
    """What follows the Python interpreter, to run a module of ours.

    `-m` would let a file in the user's folder, such as queue.py, take a library's place, and Python 3.10 has no -P.
    """
    return python_arguments(f"import runpy; runpy.run_module({module!r}, run_name='__main__', alter_sys=True)")


def python_arguments(code: str) -> list[str]:
    """What follows the Python interpreter, to run code that imports nothing from the working folder."""
    return ["-c", f"import sys; sys.path[:] = filter(None, sys.path); {code}"]
