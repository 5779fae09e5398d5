"""Reading and checking the cases of a training run, each once."""

import hashlib
import json
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path

import torch

from hepatree import __version__
from hepatree.errors import Problems, about
from hepatree.io.datasets import Case, read_case
from hepatree.io.volumes import name_of, notes_on, source_identity
from hepatree.prepare.cache import PreparedCase, store_case
from hepatree.prepare.hounsfield import check_hounsfield
from hepatree.prepare.views import Framing, Target
from hepatree.progress import say, track
from hepatree.team import Team
from hepatree.volume import Volume


@dataclass(frozen=True)
class Intake:
    framing: Framing
    two_trees: bool
    cache: Path
    find_liver: Callable[[Volume], Volume]

    def prepare_all(self, cases: list[Case], labelled: bool, quiet: bool) -> list[PreparedCase]:
        """All that is wrong with any of them is raised at once."""
        return Team.join().share_out(lambda share: self._prepare_share(share, labelled, quiet), cases)

    def _prepare_share(self, cases: Sequence[Case], labelled: bool, quiet: bool) -> list[PreparedCase]:
        prepared, problems, cores = [], Problems(), torch.get_num_threads()
        count = max(min(cores, len(cases)), 1)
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
        sources = [source_identity(source) for source in (case.ct, case.liver, case.vessels if labelled else None)]
        key = json.dumps(
            [__version__, asdict(self.framing), self.two_trees, sources, sorted((case.meanings or {}).items())]
        )
        folder = self.cache / hashlib.sha256(key.encode()).hexdigest()[:24]
        if cached := PreparedCase.open(folder):
            return cached
        finds_livers = self.framing.target is Target.LIVER
        ct, liver, vessels = read_case(case, labelled and not finds_livers, needs_liver=finds_livers)
        for note in notes_on(ct.grid):
            say(f"{case.ct}: {note}")
        with about(name_of(case.ct or "", f"case {case.name}")):
            check_hounsfield(ct)
            if finds_livers:
                return store_case(self.framing.view(ct, None), liver, folder)
            if vessels and not self.two_trees:
                vessels = Volume(vessels.data > 0, vessels.grid)
            view = self.framing.view(ct, liver or self.find_liver(ct))
            return store_case(view, vessels, folder, self.framing.in_slices)
