"""What the recipes share."""

from pathlib import Path

MODELS = Path(__file__).resolve().parents[1] / "src/hepatree/models"


def bundle(model, name):
    """Put the model into the package. Half precision halves the file, and is finer than inference's bfloat16."""
    model.name = name
    model.network.half()
    model.save(MODELS / f"{model.framing.target}.safetensors")
