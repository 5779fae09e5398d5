"""Threads that run networks side by side."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import torch


@contextmanager
def torch_workers(most: int) -> Iterator[ThreadPoolExecutor]:
    """Each has its share of the cores. Otherwise torch would start a thread for every core in each."""
    cores = torch.get_num_threads()
    count = max(min(cores, most), 1)
    workers = ThreadPoolExecutor(count, initializer=_take_cores, initargs=(cores // count,))
    try:
        yield workers
    finally:
        workers.shutdown(cancel_futures=True)
        torch.set_num_threads(cores)


def _take_cores(count: int) -> None:
    # A thread's first call of torch resets its count to the last one set anywhere, so that call comes first.
    torch.get_num_threads()
    torch.set_num_threads(count)
