"""The two papers' claims, on phantoms with noise like that of MSD Task08: python benchmarks/claims.py OUT

There are 2 clean phantoms, 8 noisy ones and 20 to test. Run it again to carry on after an interruption.
"""

import argparse
from pathlib import Path

import numpy as np
import torch

import hepatree
from hepatree.phantom.scanner import make_phantom
from hepatree.phantom.spoil import LabelNoise, spoil
from hepatree.verbs.phantoms import write_case

COUNTS = {"clean": 2, "noisy": 8, "test": 20}
NOISE = LabelNoise(missing=0.655, false=0.085)
SEED, SIZE = 300, 0.8
# The claim, the method said to be better, the other one, the published difference in Dice, and the preset.
CLAIMS = [
    ("MTCL: the Sato map helps", "supervised:c", "supervised:i", 0.6685 - 0.6093, "paper"),
    ("MTCL: noisy labels taken as clean do harm", "supervised", "mix", 0.6685 - 0.6338, "fast"),
    ("MTCL: a mean teacher helps", "mean-teacher", "supervised", 0.6963 - 0.6685, "fast"),
    ("MTCL: uncorrected labels harm the mean teacher", "mean-teacher", "mean-teacher+noisy", 0.6963 - 0.6807, "fast"),
    ("MTCL: corrected labels help it", "mtcl", "mean-teacher", 0.7245 - 0.6963, "fast"),
    ("MTCL: soft corrections beat hard ones", "mtcl", "mtcl-hard", 0.7245 - 0.7046, "fast"),
    ("MTCL beats clean labels alone", "mtcl", "supervised", 0.7245 - 0.6685, "fast"),
    ("DC-Multi-CL: cross pseudo supervision helps", "cps", "supervised", 0.6655 - 0.6401, "fast"),
    ("DC-Multi-CL: the two consistencies add to it", "cps+ict+urpc", "cps", 0.6687 - 0.6655, "fast"),
    ("DC-Multi-CL: Multi-CL adds to those", "dc-multi-cl", "cps+ict+urpc", 0.6741 - 0.6687, "fast"),
    ("DC-Multi-CL beats clean labels alone", "dc-multi-cl", "supervised", 0.6741 - 0.6401, "fast"),
    ("DC-Multi-CL beats MTCL", "dc-multi-cl", "mtcl", 0.6741 - 0.6629, "fast"),
]


def grow(folder):
    roles = [role for role, count in COUNTS.items() for _ in range(count)]
    for number, role in enumerate(roles):
        if not (case := folder / role / f"phantom_{number:02}").exists():
            phantom = make_phantom(rng := np.random.default_rng([SEED, number]), size=SIZE)
            # Both papers take the two trees as one class.
            labels = hepatree.Volume(np.minimum(phantom.vessels.data, 1), phantom.ct.grid)
            write_case(
                case, phantom.ct, phantom.liver, spoil(labels, phantom.liver, NOISE, rng) if role == "noisy" else labels
            )


def judge(records, better, worse):
    """A verdict needs an interval without zero, and the same sign in every seed."""

    def pair(some):
        return hepatree.Leaderboard(
            [each for name in (worse, better) for each in some if each["method"] == name]
        ).standings[1]

    row = pair(records)
    by_seed = [
        pair([each for each in records if each["seed"] == seed]).difference
        for seed in {each["seed"] for each in records}
    ]
    ends = [*row.interval, *by_seed]
    verdict = "holds" if min(ends) > 0 else "does not hold" if max(ends) < 0 else "can't tell"
    return f"{row.difference:+.3f} ({row.interval[0]:+.3f} to {row.interval[1]:+.3f})", verdict


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--presets", nargs="+", default=["fast", "paper"])
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--seeds", type=int, default=2)
    given = parser.parse_args()
    torch.set_num_threads(1)
    grow(given.out)
    sets = {role: given.out / role for role in COUNTS}
    for preset in given.presets:
        claims = [claim for claim in CLAIMS if claim[-1] == preset]
        methods = list(dict.fromkeys(name for claim in claims for name in claim[1:3]))
        settings = {"preset": preset, "steps": given.steps, "seeds": given.seeds, "device": "cpu"}
        board = hepatree.compare(out=given.out / preset, methods=methods, **sets, **settings)
        print(board.as_markdown())
        for claim, better, worse, published, _ in claims:
            print(
                "|",
                " | ".join(
                    [claim, f"`{better}` − `{worse}`", f"{published:+.3f}", *judge(board.records, better, worse)]
                ),
                "|",
            )
