import os
import time

import numpy as np

from netgraph.process_pool import process_pool


def test_a_worker_that_has_grown_is_replaced_without_a_warning(recwarn):
    def grow():
        np.kept = np.ones(50_000_000)  # 400 MB, and loky allows 300
        time.sleep(1.1)  # it checks once a second

    with process_pool(1) as pool:
        first = pool.submit(os.getpid).result()
        pool.submit(grow)
        assert pool.submit(os.getpid).result() != first
    assert not recwarn.list
