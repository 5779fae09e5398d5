"""Reading and checking the cases of a training run, each once."""

import hashlib
import json
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hepatree import __version__
from hepatree.errors import Problems, naming
from hepatree.geometry.grid import Grid
from hepatree.geometry.volume import Volume, volume_digest
from hepatree.geometry.voxels import memory_order
from hepatree.io.datasets import Case, read_case, read_masks
from hepatree.io.identity import source_identity
from hepatree.io.masks import load_ignored
from hepatree.io.volumes import name_of, notes_on
from hepatree.prepare.cache import PreparedCase, store_case
from hepatree.prepare.framing import Framing, Target
from hepatree.prepare.hounsfield import check_hounsfield
from hepatree.prepare.segment_framing import vein_labels
from hepatree.progress import notify, track
from hepatree.structures import LIVER, TRUNKS, VESSELS
from hepatree.team import Team
from hepatree.torch_workers import torch_workers

# Each holds a whole scan.
_BYTES_PER_WORKER = 2 << 30


@dataclass(frozen=True)
class CasePreparer:
    framing: Framing
    multiclass: bool
    cache: Path
    locate_liver: Callable[[Volume, Volume | None], Volume]  # It checks a given mask, and otherwise finds one.
    find_veins: Callable[[Volume, dict[str, Volume]], Volume] | None = None  # From the CT and the case's masks.

    def prepare_all(self, cases: list[Case], labelled: bool, quiet: bool) -> list[PreparedCase]:
        """All that is wrong with any of them is raised at once."""
        return Team.join().share_out(lambda share: self._prepare_share(share, labelled, quiet), cases)

    def _prepare_share(self, cases: Sequence[Case], labelled: bool, quiet: bool) -> list[PreparedCase]:
        prepared, problems = [], Problems()
        with torch_workers(min(len(cases), _room_for_workers())) as workers:
            for job in track([workers.submit(self._prepare, case, labelled) for case in cases], "Preparing", quiet):
                with problems.gather():
                    prepared.append(job.result())
        problems.raise_all()
        return prepared

    def _prepare(self, case: Case, labelled: bool) -> PreparedCase:
        needs = self.framing.label_masks if labelled else []
        veins = [name for name in (VESSELS, TRUNKS) if self.framing.sees_veins and name in case.masks]
        sources = list(map(source_identity, [case.ct, case.liver, *map(case.masks.get, needs + veins)]))
        key = json.dumps(
            [__version__, self.framing.as_json(), self.multiclass, sources, sorted((case.meanings or {}).items())]
        )
        folder = self.cache / hashlib.sha256(key.encode()).hexdigest()[:24]
        if cached := PreparedCase.open(folder):
            return cached
        image, masks = self._read(case, needs, veins)
        with naming(name_of(case.ct or "", f"case {case.name}")):
            given = [image, *masks.values()]
            # The liver's own labels teach the finder, so it is not asked about them.
            is_known = self.framing.sees_veins or self.framing.target is Target.LIVER
            view = self.framing.view(
                image, masks.get(LIVER) if is_known else self.locate_liver(image, masks.get(LIVER))
            )
            labels = None
            for mask in (masks[name].data for name in needs):
                labels = Volume(mask if labels is None else np.where(mask > 0, mask, labels.data), image.grid)
            if labels and not self.multiclass:
                labels = Volume(labels.data > 0, image.grid)
            digests = _digest(given, view.grid), volume_digest(image)
            ignored = load_ignored(case.vessels, image.grid, case.meanings) if labels else None
            return store_case(
                view, labels, folder, self.framing.in_slices, *digests, self.framing.takes_points, ignored
            )

    def _read(self, case: Case, needs: list[str], veins: list[str]) -> tuple[Volume, dict[str, Volume]]:
        """What the framing looks at, and the masks. One that sees only veins can do without a CT."""
        if self.framing.sees_veins and case.ct is None:
            masks = read_masks(case, [LIVER, *needs, *veins])
            return vein_labels(masks), masks
        ct, masks = read_case(case, needs + veins)
        for note in notes_on(ct.grid):
            notify(f"{case.ct}: {note}")
        with naming(name_of(case.ct or "", f"case {case.name}")):
            check_hounsfield(ct)
            if not self.framing.sees_veins:
                return ct, masks
            assert self.find_veins is not None
            masks[LIVER] = self.locate_liver(ct, masks.get(LIVER))
            return self.find_veins(ct, masks), masks


def _room_for_workers() -> int:
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else 8 << 30
    return memory // _BYTES_PER_WORKER


def _digest(volumes: list[Volume], grid: Grid) -> str:
    digest = hashlib.sha256(repr((grid.shape, volumes[0].grid.affine.tolist())).encode())
    for volume in volumes:
        digest.update(np.ascontiguousarray(volume.data.transpose(memory_order(volume.data))).data)
    return digest.hexdigest()
