"""What the recipes share."""

import argparse
from dataclasses import replace
from pathlib import Path

import torch

from hepatree.learning.presets import PRESETS
from hepatree.nets.model import bundled_model
from hepatree.verbs.train import train_or_resume

MODELS = Path(__file__).resolve().parents[1] / "src/hepatree/models"


def arguments(description, *names):
    parser = argparse.ArgumentParser(description=description)
    for name in names:
        parser.add_argument(name, type=Path)
    return vars(parser.parse_args()).values()


def train_in_context(cases, work, preset, steps, faster, **changes):
    """Train a preset's bundled model on, with new coarse levels, at `faster` times the rate of fine-tuning."""
    usual = PRESETS[preset]
    optimisation = replace(usual.optimisation, rate=faster * usual.optimisation.rate)
    PRESETS["context"] = replace(usual, optimisation=optimisation, **changes)
    start = with_new_coarse_levels(bundled_model(usual.framing.target))
    settings = {"preset": "context", "method": "auto", "start": start, "steps": steps, "cache": work / "cache"}
    return train_or_resume(cases, work / f"{usual.framing.target}_in_context", unchecked=True, **settings)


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
