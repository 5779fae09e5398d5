"""This wrote the folder format1/, with the package of commit 31d0a8a. Run it from tests/: python -m released.write"""

import shutil
import signal
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import torch
from shapes import tube_case

import hepatree
from hepatree.learning.presets import PRESETS
from hepatree.learning.trainer import Trainer

FOLDER = Path(__file__).parent / "format1"
SMALL = {
    "fast": replace(
        PRESETS["fast"], architecture=replace(PRESETS["fast"].architecture, widths=(8, 4, 4, 4)), patch=(48, 32, 32)
    ),
    "paper": replace(
        PRESETS["paper"], architecture=replace(PRESETS["paper"].architecture, widths=(8, 8, 8)), patch=(64, 64, 1)
    ),
}
STOPPED = [("fast", "dc-multi-cl"), ("fast", "auto"), ("paper", "mtcl")]


def case(seed):
    """Every second case lacks its hepatic veins' labels."""
    ct, liver, vessels = tube_case(seed)
    labels = vessels.data * (vessels.data == 1) if seed % 2 else vessels.data
    return hepatree.Case(f"case{seed}", ct, liver, hepatree.Volume(labels, ct.grid))


def stopping(trainer, number, done, step=Trainer.step):
    if number == 5:
        signal.raise_signal(signal.SIGINT)
    return step(trainer, number, done)


if __name__ == "__main__":
    torch.set_num_threads(1)
    PRESETS.update(SMALL)
    for preset in SMALL:
        model = hepatree.train([case(0), case(2)], FOLDER / preset, method="supervised", preset=preset, steps=400)
        hepatree.segment(case(4).ct, FOLDER / f"{preset}-result", liver=case(4).liver, model=model, report=False)
        (FOLDER / preset / "checkpoint.safetensors").unlink()
    hepatree.audit([case(1), case(4)], FOLDER / "audit", model=FOLDER / "fast")
    # As an interruption after the first case leaves it.
    shutil.rmtree(FOLDER / "audit/case4")
    for name in ("findings.csv", "report.html", "summary.json"):
        (FOLDER / "audit" / name).unlink()
    Trainer.step = stopping
    for preset, method in STOPPED:
        with suppress(KeyboardInterrupt):
            hepatree.train(
                [case(0)],
                FOLDER / f"{method}-stopped",
                noisy=[case(1)],
                method=method,
                preset=preset,
                start="scratch",
                steps=8,
            )
    for path in [*FOLDER.glob("*/curves.*"), *FOLDER.glob("*/settings.json")]:
        path.unlink()
