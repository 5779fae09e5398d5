"""What the recipes share."""

from pathlib import Path

import hepatree

MODELS = Path(__file__).resolve().parents[1] / "src/hepatree/models"


def train_or_resume(clean, run, **settings):
    if (run / "model.safetensors").exists():
        return hepatree.Model.load(run)
    return hepatree.train(clean, run, resume=(run / "checkpoint.safetensors").exists(), **settings)


def bundle(model, name):
    """Put the model into the package. Half precision halves the file, and is finer than inference's bfloat16."""
    model.name = name
    model.network.half()
    model.save(MODELS / f"{model.framing.target}.safetensors")
