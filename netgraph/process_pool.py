"""The worker processes of comparisons, curves and sweeps."""

import os
import signal
import sys
import threading
import time
import warnings

import loky


def process_pool(count: int) -> loky.ProcessPoolExecutor:
    # loky replaces a worker that has grown, and warns of a leak. Ours grow by loading Numba, or for a larger run.
    warnings.filterwarnings("ignore", "A worker (was restarted|stopped) while", UserWarning, "loky")
    one_thread = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
    return loky.ProcessPoolExecutor(count, initializer=_start_worker, initargs=(os.getpid(),), env=one_thread)


def _start_worker(parent: int) -> None:
    """Leave Ctrl-C to the parent, and do not outlive it if it is killed."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    sys.stdout = sys.stderr  # users' prints would otherwise land in the command's JSON
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if os.name == "posix":
        threading.Thread(target=watch, daemon=True).start()
