"""A run's learning curves."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from hepatree.geometry.voxels import Array
from hepatree.io.files import atomic_file

_POINTS = 80


def draw_curves(losses: Mapping[str, Array], title: str, path: Path) -> None:
    """One panel a term: each step faintly, and the running mean on top."""
    figure = Figure(figsize=(1 + 3.6 * len(losses), 3.4), layout="constrained")
    figure.suptitle(title)
    panels = figure.subplots(1, len(losses), sharex=True, squeeze=False)[0]
    for panel, (name, values) in zip(panels, losses.items(), strict=True):
        taken = np.flatnonzero(~np.isnan(values))
        if len(taken):
            groups = np.array_split(taken, min(_POINTS, len(taken)))
            panel.plot(taken + 1, values[taken], color="tab:blue", alpha=0.2, linewidth=0.6)
            panel.plot([g.mean() + 1 for g in groups], [values[g].mean() for g in groups], color="tab:blue")
        panel.set(title=name.replace("_", " "), xlabel="step", ylim=(0, None))
        panel.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("loss, before weighting")
    with atomic_file(path) as partial:
        figure.savefig(partial, dpi=110)
