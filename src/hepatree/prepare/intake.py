"""Reading and checking the cases of a training run, each once."""

import hashlib
import json
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from hepatree import __version__
from hepatree.errors import Problems, naming
from hepatree.geometry.grid import Grid
from hepatree.geometry.volume import Volume, volume_digest
from hepatree.geometry.voxels import memory_order
from hepatree.io.datasets import Case, read_case
from hepatree.io.identity import source_identity
from hepatree.io.volumes import name_of, notes_on
from hepatree.prepare.cache import PreparedCase, store_case
from hepatree.prepare.framing import Framing
from hepatree.prepare.hounsfield import check_hounsfield
from hepatree.progress import notify, track
from hepatree.structures import LIVER
from hepatree.team import Team

# Each holds a whole scan.
_BYTES_PER_WORKER = 2 << 30


@dataclass(frozen=True)
class CasePreparer:
    framing: Framing
    two_trees: bool
    cache: Path
    find_liver: Callable[[Volume], Volume]

    def prepare_all(self, cases: list[Case], labelled: bool, quiet: bool) -> list[PreparedCase]:
        """All that is wrong with any of them is raised at once."""
        return Team.join().share_out(lambda share: self._prepare_share(share, labelled, quiet), cases)

    def _prepare_share(self, cases: Sequence[Case], labelled: bool, quiet: bool) -> list[PreparedCase]:
        prepared, problems, cores = [], Problems(), torch.get_num_threads()
        count = max(min(cores, len(cases), _room_for_workers()), 1)
        # Each worker has its share of the cores, or torch would start a thread for every core in each.
        workers = ThreadPoolExecutor(count, initializer=torch.set_num_threads, initargs=(cores // count,))
        try:
            for job in track([workers.submit(self._prepare, case, labelled) for case in cases], "Preparing", quiet):
                with problems.gather():
                    prepared.append(job.result())
        finally:
            workers.shutdown(cancel_futures=True)
            torch.set_num_threads(cores)
        problems.raise_all()
        return prepared

    def _prepare(self, case: Case, labelled: bool) -> PreparedCase:
        needs = self.framing.label_masks if labelled else []
        sources = list(map(source_identity, [case.ct, case.liver, *map(case.masks.get, needs)]))
        key = json.dumps(
            [__version__, self.framing.as_json(), self.two_trees, sources, sorted((case.meanings or {}).items())]
        )
        folder = self.cache / hashlib.sha256(key.encode()).hexdigest()[:24]
        if cached := PreparedCase.open(folder):
            return cached
        ct, masks = read_case(case, needs)
        for note in notes_on(ct.grid):
            notify(f"{case.ct}: {note}")
        with naming(name_of(case.ct or "", f"case {case.name}")):
            check_hounsfield(ct)
            given = [ct, *masks.values()]
            view = self.framing.view(ct, masks.get(LIVER) or self.find_liver(ct))
            labels = None
            for mask in (masks[name].data for name in needs):
                labels = Volume(mask if labels is None else np.where(mask > 0, mask, labels.data), ct.grid)
            if labels and not self.two_trees:
                labels = Volume(labels.data > 0, ct.grid)
            return store_case(
                view, labels, folder, self.framing.in_slices, _digest(given, view.grid), volume_digest(ct)
            )


def _room_for_workers() -> int:
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else 8 << 30
    return memory // _BYTES_PER_WORKER


def _digest(volumes: list[Volume], grid: Grid) -> str:
    digest = hashlib.sha256(repr((grid.shape, volumes[0].grid.affine.tolist())).encode())
    for volume in volumes:
        digest.update(np.ascontiguousarray(volume.data.transpose(memory_order(volume.data))).data)
    return digest.hexdigest()
