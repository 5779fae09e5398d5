"""Time and peak memory. Each side has a process of its own, and the sides take turns, so that drift hits all alike."""

import multiprocessing
import os
import re
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

ENOUGH_SECONDS, MOST_RUNS = 8, 15
_work, _answer, _children_mb = None, None, []


class Measured(NamedTuple):
    seconds: float
    peak_mb: float
    answer: Any


def side_by_side(*sides, most_runs=MOST_RUNS):
    """A side is a function and its arguments. It loads what is needed, and returns the work to time.

    Each gets its median time. The first run only warms up, unless it is so long that this cannot matter.
    """
    times = [[] for _ in sides]
    with ExitStack() as stack:
        workers = [stack.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))) for _ in sides]
        for job in [worker.submit(_prepare, *side) for worker, side in zip(workers, sides, strict=True)]:
            job.result()
        for _ in range(most_runs):
            for worker, own in zip(workers, times, strict=True):
                if max(sum(own[1:]), sum(own[:1]) / 2) < ENOUGH_SECONDS:
                    time.sleep(0.02)  # The other side's threads spin for a moment.
                    own.append(worker.submit(_run).result())
        return [
            Measured(median(own[1:] or own), *worker.submit(_outcome).result())
            for worker, own in zip(workers, times, strict=True)
        ]


def _prepare(function, *arguments):
    global _work
    _work = function(*arguments)


def _run():
    global _answer
    _answer, started = None, time.perf_counter()
    _answer = _work()
    return time.perf_counter() - started


def _outcome():
    own_mb = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024
    return max(_children_mb, default=own_mb), _answer


def python(*arguments):
    """The side that is a whole process. `{}` in an argument is a new number in each run. It answers the cores used."""
    numbers = count()

    def run():
        number, started = str(next(numbers)), time.perf_counter()
        command = [sys.executable, *(str(each).replace("{}", number) for each in arguments)]
        child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
        said = child.stderr.read()
        _, status, usage = os.wait4(child.pid, 0)
        if status:
            raise RuntimeError(f"{command} failed:\n{said}")
        _children_mb.append(usage.ru_maxrss / 1024)
        return (usage.ru_utime + usage.ru_stime) / (time.perf_counter() - started)

    return run
