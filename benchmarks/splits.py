"""What the benchmarks on 3D-IRCADb share: the two fixed splits, and a way to run on both."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace

import torch

import hepatree
from hepatree.io.datasets import find_cases

SPLITS = {
    "A": {"clean": (17, 12), "noisy": (2, 7, 9, 19), "test": (6, 10, 13, 15)},
    "B": {"clean": (13, 15), "noisy": (6, 10, 12, 17), "test": (2, 7, 9, 19)},
}


def split(cases_folder, name):
    """The clean, noisy and test cases, and as truth the noisy ones with their true labels."""
    cases = {case.name: case for case in find_cases(cases_folder)}
    sets = {role: [cases[f"p{patient:02}"] for patient in patients] for role, patients in SPLITS[name].items()}
    spoiled = [replace(case, vessels=case.vessels.with_name("vessels_noisy.nii.gz")) for case in sets["noisy"]]
    return {**sets, "truth": sets["noisy"], "noisy": spoiled}


def _compare_on_one_core(arguments):
    torch.set_num_threads(1)
    return hepatree.compare(**arguments, device="cpu").records


def compare_all(comparisons, jobs):
    """Run these calls of `compare`, each on one core and `jobs` at a time. Returns each one's records."""
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool:
        return list(pool.map(_compare_on_one_core, comparisons))
