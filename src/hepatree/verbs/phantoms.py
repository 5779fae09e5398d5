"""Writing a data set of phantoms."""

import os
from pathlib import Path

import numpy as np

from hepatree.errors import InputError, naming
from hepatree.geometry.volume import Volume
from hepatree.io.datasets import Case, DataSet, find_cases
from hepatree.io.files import PathLike, atomic_files, refuse_to_overwrite, write_json
from hepatree.io.masks import load_liver
from hepatree.io.volumes import PickedLabels, Source, as_source, name_of, write_volume
from hepatree.phantom.scanner import make_phantom
from hepatree.progress import track
from hepatree.structures import LIVER, SEGMENTS, TUMOURS, VESSELS

VEINS_FILE = "veins.json"


def phantoms(
    out: PathLike, count: int = 10, *, liver: Source | DataSet | None = None, seed: int = 0, quiet: bool = False
) -> list[Case]:
    """Write `count` synthetic cases with exact labels.

    They grow in generated livers or, in turn, in the mask or the data set's masks given as `liver`.
    """
    if count < 1 or seed < 0:
        raise InputError(f"--count must be at least 1 and --seed at least 0, but they are {count} and {seed}")
    masks = _masks_of(as_source(liver))
    names = [f"phantom_{number:03}" for number in range(count)]
    refuse_to_overwrite(Path(out), names)
    cases = []
    for number in track(range(count), "Growing phantoms", quiet):
        source = masks[number % len(masks)]
        mask = None if source is None else load_liver(source)
        with naming(name_of(source or "phantom", "the liver mask")):
            phantom = make_phantom(np.random.default_rng([seed, number]), mask)
        folder, others = Path(out) / names[number], {TUMOURS: phantom.tumours, SEGMENTS: phantom.segments}
        cases.append(write_case(folder, phantom.ct, phantom.liver, phantom.vessels, **others))
        write_json({name: course.round(1).tolist() for name, course in phantom.veins.items()}, folder / VEINS_FILE)
    return cases


def write_case(folder: Path, ct: Volume, liver: Volume, vessels: Volume, **others: Volume) -> Case:
    with atomic_files(folder) as partial:
        for name, volume in {"ct": ct, LIVER: liver, VESSELS: vessels, **others}.items():
            write_volume(volume, partial / f"{name}.nii.gz")
    return find_cases(folder)[0]


def _masks_of(liver: Source | DataSet | None) -> list[Source | PickedLabels | None]:
    if liver is None or isinstance(liver, Volume):
        return [liver]
    if isinstance(liver, str | os.PathLike) and not Path(liver).is_dir():
        return [liver]
    masks: list[Source | PickedLabels | None] = [case.liver for case in find_cases(liver) if case.liver is not None]
    if not masks:
        raise InputError(f"{liver}: none of its cases has a liver mask")
    return masks
