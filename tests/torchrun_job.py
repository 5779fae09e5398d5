"""What each worker of test_torchrun.py runs: python torchrun_job.py JOB DATA OUT"""

import json
import os
import signal
import sys
from dataclasses import replace
from pathlib import Path

from safetensors.torch import save_file

import hepatree
from hepatree.cli import app
from hepatree.learning import loop
from hepatree.learning.presets import PRESETS
from hepatree.learning.trainer import Trainer
from hepatree.nets.architecture import Architecture, Family

job, data, out = sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3])
rank, attempt = os.environ["RANK"], os.environ["TORCHELASTIC_RESTART_COUNT"]
PRESETS["fast"] = replace(PRESETS["fast"], architecture=Architecture((16,) * 4, places=3), patch=(48, 32, 32))
PRESETS["paper"] = replace(
    PRESETS["paper"], architecture=Architecture((4,) * 4, family=Family.PLAIN), patch=(64, 64, 1)
)
loop.CHECKPOINT_EVERY_SECONDS = 0 if job == "killed" else 60
sets = {"clean": data / "clean", "noisy": data / "noisy"}
STEPS, real_step = 6, Trainer.step


def watched_step(trainer, number, done):
    if (job, rank, attempt, number) == ("killed", "1", "0", 3):
        os.kill(os.getpid(), signal.SIGKILL)
    losses = real_step(trainer, number, done)
    state = {name: tensor.contiguous() for name, tensor in trainer.state_dict().items()}
    save_file(state, out / f"{name}-{rank}.safetensors")
    with (out / f"{name}-{rank}.log").open("a") as log:
        print(json.dumps([int(attempt), number, losses[0].item()]), file=log)
    return losses


if job == "verbs":
    commands = {
        "segment": ["segment", data / "clean", data / "noisy", "--no-report"],
        "audit": ["audit", "--noisy", data / "noisy"],
        "compare": ["compare", "--clean", data / "clean", "--methods", "supervised,huang", "--folds", 2, "--steps", 2],
    }
    real_replace = Path.replace

    def noted_replace(partial, path):
        with (out / f"written-{rank}.log").open("a") as log:
            print(path, file=log)
        return real_replace(partial, path)

    Path.replace = noted_replace
    for name, arguments in commands.items():
        app([*map(str, arguments), "-o", str(out / name)], standalone_mode=False)
else:
    Trainer.step, name = watched_step, "mtcl"
    hepatree.train(**sets, out=out / name, method=name, preset="paper", steps=STEPS, device="cpu")
    if job == "whole":
        name = "dc-multi-cl"
        hepatree.train(**sets, out=out / name, method=name, minutes=0.01, device="cpu")
