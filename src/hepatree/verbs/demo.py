"""The whole product on phantoms: make data, train, segment an unseen case, score it and draw it."""

from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

import numpy as np

from hepatree.anatomy.liver_anatomy import LiverAnatomy
from hepatree.export.scene import Scene
from hepatree.io.files import PathLike, atomic_file, refuse_to_overwrite
from hepatree.phantom.look import Look
from hepatree.phantom.scanner import make_phantom
from hepatree.phantom.spoil import LabelNoise, spoil
from hepatree.progress import track
from hepatree.report.picture import FRONT, draw_result
from hepatree.structures import LIVER, VESSELS
from hepatree.verbs.evaluate import Evaluation, evaluate
from hepatree.verbs.phantoms import write_case
from hepatree.verbs.segment import segment
from hepatree.verbs.train import train

_ROLES = ("clean", "clean", "noisy", "noisy", "noisy", "noisy", "test")
_NOISE = LabelNoise(missing=0.5, false=0.1)
_SEED = 200


@dataclass(frozen=True)
class Demo:
    scores: Evaluation
    picture: Path


def demo(out: PathLike | None = None, *, minutes: float = 0.75, quiet: bool = False) -> Demo:
    """Write everything to `out`, by default a new folder hepatree-demo."""
    folder = Path(out) if out else _unused_folder()
    refuse_to_overwrite(folder, [*_ROLES, "run", "result", "demo.png"])
    for number in track(range(len(_ROLES)), "Growing phantoms", quiet):
        rng, role = np.random.default_rng([_SEED, number]), _ROLES[number]
        # Well-enhanced scans, which under a minute of training is enough for.
        look = replace(Look.draw(rng), portal_contrast_hu=75, hepatic_contrast_hu=70, slice_mm=1.5, ceiling_hu=np.inf)
        phantom = make_phantom(rng, look=look)
        labels = spoil(phantom.vessels, phantom.liver, _NOISE, rng) if role == "noisy" else phantom.vessels
        write_case(folder / role / f"phantom_{number}", phantom.ct, phantom.liver, labels)

    model = train(folder / "clean", folder / "run", noisy=folder / "noisy", minutes=minutes, quiet=quiet)
    result = segment(phantom.ct, folder / "result", liver=phantom.liver, model=model)
    scores = evaluate(result.vessels, phantom.vessels)
    title = f"An unseen phantom: Dice {scores.as_json()['mean']['dice']:.2f}"
    shown = {"Found": result.vessels, "True": phantom.vessels}
    panels = [
        (f"{name}, from the front", Scene(LiverAnatomy.of({LIVER: phantom.liver, VESSELS: each})), FRONT)
        for name, each in shown.items()
    ]
    with atomic_file(folder / "demo.png") as partial:
        draw_result(phantom.ct, result.summary["liver"]["median_hu"], panels, title).save(partial)
    return Demo(scores, folder / "demo.png")


def _unused_folder() -> Path:
    names = (f"hepatree-demo-{number}" if number > 1 else "hepatree-demo" for number in count(1))
    return next(Path(name) for name in names if not Path(name).exists())
