"""Time and memory: python benchmarks/speed.py CASES

CASES is a data set with liver masks and vessel labels. Run it on an otherwise idle Linux machine.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from timeit import repeat

import numpy as np
import torch

import hepatree
from hepatree.io.datasets import find_cases
from hepatree.io.volumes import load_ct, load_liver
from hepatree.nets.model import bundled_model
from hepatree.prepare.views import Target
from hepatree.report.text import table

CPU = torch.device("cpu")


def seconds(call):
    return min(repeat(call, number=1, repeat=3))


def command(*arguments):
    """The seconds and peak megabytes of a whole process."""
    started = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "hepatree", *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"hepatree {arguments[0]} failed")
    return f"{time.perf_counter() - started:.1f} s, {usage.ru_maxrss / 1024:.0f} MB"


def in_memory(cases):
    model, rows = bundled_model(Target.VESSELS), {}
    for case in cases:
        ct = load_ct(case.ct)
        liver = load_liver(case.liver, ct.grid)
        image = model.input_for(model.framing.view(ct, liver, model.architecture.multiple), CPU)
        with torch.inference_mode():
            forward = seconds(partial(model.frozen(CPU), image))
        given = seconds(partial(hepatree.segment, ct, liver=liver, device="cpu"))
        rows[case.name] = [forward, given, given / forward, seconds(partial(hepatree.segment, ct, device="cpu"))]
    rows["mean"] = np.mean(list(rows.values()), axis=0)
    titles = ["Case", "Forward pass, s", "Liver given, s", "Ratio", "CT alone, s"]
    return table([titles, *([name, *(f"{value:.2f}" for value in row)] for name, row in rows.items())])


def embedded(case, shape, path):
    """The scan in the middle of a larger volume of air."""
    ct = load_ct(case.ct)
    padding = [
        ((size - own) // 2, size - own - (size - own) // 2) for own, size in zip(ct.grid.shape, shape, strict=True)
    ]
    grid = ct.grid.crop([slice(-before, size - before) for (before, _), size in zip(padding, shape, strict=True)])
    hepatree.write_volume(hepatree.Volume(np.pad(ct.data, padding, constant_values=-1000), grid), path)
    return path


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path)
    parser.add_argument(
        "--counts", type=int, nargs="*", default=[10, 100], help="the sizes of set to train on and to audit"
    )
    given = parser.parse_args()
    cases = find_cases(given.cases)
    finest = min(cases, key=lambda case: load_ct(case.ct).grid.spacing_mm[2])
    with tempfile.TemporaryDirectory() as scratch:
        # A child starts from its parent's peak memory, so these come before the work in this process.
        for count in given.counts:
            root = Path(scratch) / f"set{count}"
            for number in range(count):
                shutil.copytree(cases[number % len(cases)].ct.parent, root / f"case{number}")
            sets = ("--clean", root, "--noisy", root, "--method", "mtcl")
            print(f"train on {count} cases:", command("train", *sets, "--steps", 150, "-o", f"{root}-run"), flush=True)
        for count in given.counts:
            root = Path(scratch) / f"set{count}"
            print(f"audit {count} cases:", command("audit", "--noisy", root, "-o", f"{root}-audit"), flush=True)
        print(f"segment {finest.name}:", command("segment", finest.ct, "-o", f"{scratch}/small"))
        large = embedded(finest, (512, 512, 900), Path(scratch) / "large.nii.gz")
        print("segment 512 × 512 × 900:", command("segment", large, "-o", f"{scratch}/large"))
    print(in_memory(cases))
