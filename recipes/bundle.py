"""What the recipes share."""

import argparse
from dataclasses import replace
from pathlib import Path

import torch

MODELS = Path(__file__).resolve().parents[1] / "src/hepatree/models"


def arguments(description, *names):
    parser = argparse.ArgumentParser(description=description)
    for name in names:
        parser.add_argument(name, type=Path)
    return vars(parser.parse_args()).values()


def with_new_coarse_levels(model):
    """The two fine levels keep their weights. The others start anew, normalised, and at first have no say."""
    architecture = replace(model.architecture, normalised=True)
    torch.manual_seed(0)
    network = architecture.build(model.framing.channels, model.classes)
    coarse = (
        "encoder.shrink.1",
        "encoder.shrink.2",
        "encoder.down.2",
        "encoder.down.3",
        "decoder.expand.0",
        "decoder.up.0",
    )
    weights = {name: each for name, each in model.network.state_dict().items() if not name.startswith(coarse)}
    weights["decoder.expand.1.weight"] = 0 * weights["decoder.expand.1.weight"]
    network.load_state_dict(weights, strict=False)
    return replace(model, network=network, architecture=architecture)


def bundle(model, name):
    """Put the model into the package. Half precision halves the file, and is finer than inference's bfloat16."""
    model.name = name
    model.network.half()
    model.save(MODELS / f"{model.framing.target}.safetensors")
