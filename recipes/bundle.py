"""What the recipes share."""

import argparse
from pathlib import Path

MODELS = Path(__file__).resolve().parents[1] / "src/hepatree/models"


def arguments(description, *names):
    parser = argparse.ArgumentParser(description=description)
    for name in names:
        parser.add_argument(name, type=Path)
    return vars(parser.parse_args()).values()


def bundle(model, name):
    """Put the model into the package. Half precision halves the file, and is finer than inference's bfloat16."""
    model.name = name
    model.network.half()
    model.save(MODELS / f"{model.framing.target}.safetensors")
