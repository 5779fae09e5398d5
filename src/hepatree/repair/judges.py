"""Choosing, for each scan, a model that did not fit its labels."""

from collections.abc import Callable
from dataclasses import dataclass, field

from hepatree.geometry.volume import Volume, volume_digest
from hepatree.io.datasets import Case
from hepatree.io.fingerprints import Fingerprinted
from hepatree.nets.model import Model


@dataclass
class Judges:
    """One model or, given clean cases, those trained on them."""

    fallback: Model
    clean: list[Fingerprinted]
    train: Callable[[list[Case], str], Model]
    _trained: dict[str, Model] = field(default_factory=dict)

    def for_scan(self, ct: Volume) -> Model:
        """A scan that is among the clean cases is judged by a model trained on the other half of them."""
        if not self.clean:
            return self.fallback
        scans = sorted({each.scan for each in self.clean})
        name, usable = "all", scans
        if (scan := volume_digest(ct)) in scans:
            other_half = 1 - scans.index(scan) % 2
            name, usable = f"half{other_half}", scans[other_half::2]
        if usable and name not in self._trained:
            self._trained[name] = self.train([each.case for each in self.clean if each.scan in usable], name)
        return self._trained.get(name, self.fallback)
