"""Liver anatomy from CT: veins, segments, lesions and plans. Research software, not a medical device."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.4.0"

# Huge pages spare torch a tenth of its time in page faults. It reads this before its first tensor.
if os.access("/sys/kernel/mm/transparent_hugepage", os.F_OK):
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")

if TYPE_CHECKING:
    from hepatree.errors import InputError as InputError
    from hepatree.geometry.grid import Grid as Grid
    from hepatree.geometry.volume import Volume as Volume
    from hepatree.io.datasets import Case as Case
    from hepatree.io.volumes import read_volume as read_volume
    from hepatree.io.volumes import write_volume as write_volume
    from hepatree.nets.model import Model as Model
    from hepatree.repair.records import Audit as Audit
    from hepatree.verbs.apply import apply as apply
    from hepatree.verbs.audit import audit as audit
    from hepatree.verbs.compare import Leaderboard as Leaderboard
    from hepatree.verbs.compare import compare as compare
    from hepatree.verbs.demo import demo as demo
    from hepatree.verbs.evaluate import evaluate as evaluate
    from hepatree.verbs.phantoms import phantoms as phantoms
    from hepatree.verbs.plan import Plan as Plan
    from hepatree.verbs.plan import plan as plan
    from hepatree.verbs.segment import segment as segment
    from hepatree.verbs.segment_many import segment_many as segment_many
    from hepatree.verbs.segmentation import Segmentation as Segmentation
    from hepatree.verbs.train import train as train

# Each name is imported on first use, so that `hepatree --help` does not wait for torch.
_HOMES = {
    "Audit": "repair.records",
    "Case": "io.datasets",
    "Grid": "geometry.grid",
    "InputError": "errors",
    "Leaderboard": "verbs.compare",
    "Model": "nets.model",
    "Plan": "verbs.plan",
    "Segmentation": "verbs.segmentation",
    "Volume": "geometry.volume",
    "apply": "verbs.apply",
    "audit": "verbs.audit",
    "compare": "verbs.compare",
    "demo": "verbs.demo",
    "evaluate": "verbs.evaluate",
    "phantoms": "verbs.phantoms",
    "plan": "verbs.plan",
    "read_volume": "io.volumes",
    "segment": "verbs.segment",
    "segment_many": "verbs.segment_many",
    "train": "verbs.train",
    "write_volume": "io.volumes",
}

if not TYPE_CHECKING:
    __all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'hepatree' has no attribute {name!r}")
    return getattr(import_module(f"hepatree.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*_HOMES, "__version__"]
