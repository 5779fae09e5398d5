"""hepatree beside its peers: python benchmarks/speed.py CASES DICOM

CASES is the data set of methods.py, and DICOM a folder with one uncompressed CT series of a liver.
Run it on an otherwise idle Linux machine. It fails if two answers that should agree do not.
"""

import argparse
import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
import sides
from measure import python, side_by_side

SMALL, LARGE, DICE_GOAL, BATCH = "p19", "p17", 0.60, 6
DECODE = "import os, sys, torch, pydicom; [pydicom.dcmread(each.path).pixel_array for each in os.scandir(sys.argv[1])]"
disagreements = []


def show(*cells):
    print("| " + " | ".join(cells) + " |", flush=True)


def cost(side):
    return (
        f"{side.seconds:.3g} s, {side.peak_mb:,.0f} MB"
        if side.seconds < 100
        else f"{side.seconds:.0f} s, {side.peak_mb:,.0f} MB"
    )


def row(work, peer, ours, theirs, agree=None, ratio=None):
    if agree is not None and not agree:
        disagreements.append(work)
    answers = "" if agree is None else "agree" if agree else "DIFFER"
    show(work, peer, cost(ours), cost(theirs), ratio or f"{theirs.seconds / ours.seconds:.1f}×", answers)


def slower_row(work, floor, ours, theirs):
    row(work, floor, ours, theirs, ratio=f"{ours.seconds / theirs.seconds:.2f} times its time")


def command(*arguments):
    return python, "-m", "hepatree", *arguments


def vessels(given):
    for case in (SMALL, LARGE):
        functions = (sides.anatomy, sides.vessels, sides.papers_pipeline, sides.nnunet)
        whole, ours, papers, nnunet = side_by_side(*((each, given.cases / case) for each in functions))
        row(
            f"CT to the whole anatomy, {case}",
            "Three nnU-Net networks",
            whole,
            nnunet._replace(seconds=3 * nnunet.seconds),
        )
        row(f"CT and liver to rooted trees, {case}", "The papers' pipeline", ours, papers)


def process(given):
    for name, folder in (("the series", given.dicom), ("1,300 slices", given.scratch / "1300")):
        segment = command("segment", folder, "--device", "cpu", "-o")
        out = given.scratch / f"process-{folder.name}"
        bare, ours, report, extras = side_by_side(
            (python, "-c", DECODE, folder),
            (*segment, f"{out}-a{{}}", "--no-report"),
            (*segment, f"{out}-b{{}}"),
            (*segment, f"{out}-c{{}}", "--no-report", "--also", "seg,mesh,centrelines"),
        )
        slower_row(f"`segment --no-report`, {name}", "Import torch and decode", ours, bare)
        for what, more in (("With the report", report), ("With SEG, meshes and centrelines", extras)):
            row(f"{what}, {name}", "`segment --no-report`", more, ours, ratio=f"{more.seconds / ours.seconds - 1:+.0%}")


def batches(given):
    copies = [shutil.copytree(given.dicom, given.scratch / f"copy{n}") for n in range(BATCH)]
    count, quick = len(list(given.cases.glob("*/"))), ("--no-report", "--device", "cpu")
    bare, one, several, chosen, named, segmented, audited = side_by_side(
        (python, "-c", DECODE, given.dicom),
        command("segment", copies[0], *quick, "-o", given.scratch / "one{}"),
        command("segment", *copies, *quick, "-o", given.scratch / "several{}"),
        command("segment", given.scratch / "phases", *quick, "-o", given.scratch / "chosen{}"),
        command("segment", given.scratch / "phases", "--series", 2, *quick, "-o", given.scratch / "named{}"),
        command("segment", given.cases, *quick, "-o", given.scratch / "segmented{}"),
        command("audit", "--noisy", given.cases, "--device", "cpu", "-o", given.scratch / "audited{}"),
    )
    further = several._replace(seconds=(several.seconds - one.seconds) / (BATCH - 1))
    slower_row("Each further series of a batch", "Import torch and decode", further, bare)
    slower_row("Choosing among three phases", "`segment --series`", chosen, named)
    per_case = (each._replace(seconds=each.seconds / count) for each in (audited, segmented))
    slower_row(f"`audit`, each of {count} cases", "`segment --no-report` in a batch", *per_case)


def reading(given):
    inputs = {"the series": given.dicom, "1,300 slices": given.scratch / "1300"}
    for name, folder in (
        inputs | {"JPEG Lossless": given.scratch / "jpeg", "JPEG 2000": given.scratch / "jpeg2000"}
    ).items():
        ours, theirs = side_by_side((sides.read_series, folder), (sides.simpleitk_series, folder))
        row(f"Read DICOM, {name}", "SimpleITK", ours, theirs, np.array_equal(ours.answer, theirs.answer))


def steps(given):
    for method in ("mtcl", "dc-multi-cl"):
        agree = np.isclose(*side_by_side((sides.step_losses, given.cases, method), most_runs=1)[0].answer, rtol=0.005)
        ours, theirs = side_by_side((sides.step, given.cases, method), (sides.plain_step, given.cases, method))
        row(f"A `paper` step of `{method}`", "The plain step", ours, theirs, agree)


def confident(given):
    for count in (200_000, 3_000_000):
        ours, *peers = side_by_side(
            (sides.confident, count), *((sides.cleanlab, count, jobs) for jobs in (1, os.cpu_count()))
        )
        theirs = min(peers, key=lambda each: each.seconds)
        row(
            f"Confident learning, {count:,} voxels",
            "cleanlab",
            ours,
            theirs,
            np.array_equal(ours.answer, theirs.answer),
        )


def sato(given):
    for case in (SMALL, LARGE):
        ours, theirs = side_by_side((sides.sato, given.cases / case), (sides.skimage_sato, given.cases / case))
        agree = np.abs(ours.answer - theirs.answer).max() < 0.005 * theirs.answer.max()
        row(f"3D Sato, {case}", "scikit-image", ours, theirs, agree)


def distances(given):
    for case in (SMALL, LARGE):
        functions = (sides.distances, sides.monai_distances, sides.deepmind_distances)
        ours, monai, other = side_by_side(*((each, given.cases / case) for each in functions))
        # surface-distance weighs by area, so only MONAI's answer should be ours.
        name, theirs = ("MONAI", monai) if monai.seconds < other.seconds else ("surface-distance", other)
        row(f"ASD and HD95, {case}", name, ours, theirs, np.allclose(ours.answer, monai.answer, rtol=1e-4))


def help_text(given):
    ours, theirs = side_by_side(command("--help"), (python, "-c", "pass"))
    row("`hepatree --help`", "`python -c pass`", ours, theirs, ratio=f"{ours.seconds - theirs.seconds:+.2f} s")


def training(given):
    """The steps that each preset needs come from methods.py. Here one step of each is timed."""
    steps = side_by_side(*((sides.step, given.cases, "mtcl", preset) for preset in ("fast", "paper")))
    fast, paper = (each._replace(seconds=each.seconds * n) for each, n in zip(steps, given.steps_to_goal, strict=True))
    row(f"Training `mtcl` to Dice {DICE_GOAL:.2f}, `fast`", "`paper`", fast, paper)


def size(given):
    def once(work, *arguments):
        (side,) = side_by_side(command(*arguments, "--device", "cpu"), most_runs=1)
        show(work, "", cost(side), "", f"{side.answer:.1f} cores", "")

    for slices in (325, 650, 1300):
        once(
            f"`segment`, 512 × 512 × {slices:,}",
            "segment",
            given.scratch / str(slices),
            "-o",
            given.scratch / f"size{slices}",
        )
    cases = sorted(each for each in given.cases.iterdir() if each.is_dir())
    for count in given.counts:
        root = given.scratch / f"set{count}"
        for number in range(count):
            shutil.copytree(cases[number % len(cases)], root / f"case{number}")
        train = ("train", "--clean", root, "--noisy", root, "--method", "mtcl", "--cache", f"{root}-cache", "--steps")
        once(f"Prepare {count} cases", *train, 1, "-o", f"{root}-first")
        once(f"150 steps of `mtcl` on {count} prepared cases", *train, 150, "-o", f"{root}-second")
        once(f"`audit`, {count} cases", "audit", "--noisy", root, "-o", f"{root}-audit")
    methods = ("--methods", "bundled,auto", "--folds", 2, "--steps", 1)
    once(
        "`compare` without its training: 2 methods, 2 folds",
        "compare",
        "--clean",
        given.cases,
        "--noisy",
        given.cases,
        *methods,
        "-o",
        given.scratch / "compared",
    )


ROWS = {
    each.__name__: each
    for each in (vessels, process, batches, reading, steps, confident, sato, distances, help_text, training, size)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path)
    parser.add_argument("dicom", type=Path)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS)
    parser.add_argument("--counts", type=int, nargs="*", default=[10, 300], help="the sizes of data set")
    parser.add_argument("--steps-to-goal", type=int, nargs=2, default=[200, 800], help="under fast and under paper")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        given.scratch, os.environ["TMPDIR"] = Path(scratch), scratch
        if {"process", "batches", "reading", "size"} & set(given.rows):
            side_by_side((sides.write_inputs, given.dicom, given.scratch), most_runs=1)
        show("Work", "Beside", "hepatree", "The peer", "Ratio", "Answers")
        show(*["---"] * 6)
        for name in given.rows:
            ROWS[name](given)
    if disagreements:
        raise SystemExit(f"The answers differ in: {'; '.join(disagreements)}")
