import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from box_liver import box_liver
from shapes import PLAIN_LOOK, tube_case

from hepatree import Case, segment
from hepatree.cli import main
from hepatree.learning.presets import PRESETS
from hepatree.nets.architecture import Architecture
from hepatree.phantom.scanner import make_phantom
from hepatree.phantom.spoil import LabelNoise, spoil
from hepatree.verbs.phantoms import write_case

# Two threads gain nothing on arrays this small, and they crawl when a core is busy.
torch.set_num_threads(1)


@pytest.fixture(scope="session")
def phantom():
    return make_phantom(np.random.default_rng(11), look=PLAIN_LOOK, size=0.8)


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    """Small clean and noisy data sets of straight tubes."""
    root = tmp_path_factory.mktemp("data")
    for seed, role in enumerate(["clean", "clean", "noisy", "noisy"]):
        ct, liver, vessels = tube_case(seed)
        if role == "noisy":
            vessels = spoil(vessels, liver, LabelNoise(missing=0.4, false=0.1), np.random.default_rng(seed))
        write_case(root / role / f"case{seed}", ct, liver, vessels)
    return root


@pytest.fixture
def tube():
    return Case("tube", *tube_case(9))


@pytest.fixture
def tiny(monkeypatch):
    """Make the default preset small enough to train in a moment."""
    small = replace(PRESETS["fast"], architecture=Architecture((16, 16, 16, 16), places=3), patch=(48, 32, 32))
    monkeypatch.setitem(PRESETS, "fast", small)


@pytest.fixture
def run(monkeypatch, capsys):
    """Run the command. Returns its exit code or message, and what it printed as its result."""

    def command(*arguments):
        monkeypatch.setattr(sys, "argv", ["hepatree", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, capsys.readouterr().out

    return command


@pytest.fixture(scope="session")
def box_result(tmp_path_factory):
    """The result's folder for the liver of box_liver.py, whose scan and masks are in the folder given beside it."""
    root, (ct, masks) = tmp_path_factory.mktemp("box"), box_liver()
    write_case(root / "given", ct, **masks)
    segment(root / "given/ct.nii.gz", root / "out", from_=root / "given", also="slicer,centrelines", unchecked=True)
    return root / "out"
