"""Give the vessel model new coarse levels: python recipes/vessels_in_context.py LIVERS SHAPES WORK

The arguments are those of vessels_on_real.py, whose cases it uses too. Only a phantom's labels are sure of each
branch's tree, so it grows many more, with the accessory veins that are most often taken for portal ones.
"""

from bundle import arguments, bundle, train_in_context
from real_variants import grow_phantoms
from vessels_on_real import real_cases

from hepatree.phantom.trunks import Trunk

STEPS, PHANTOMS = 16_000, 170
MORE_VEINS = (
    Trunk("lowest right", "root", 0.08, ((-0.05, -0.7, -0.7), (0.45, -0.8, -1.3), (0.8, -0.8, -1.8)), chance=0.3),
    Trunk("middle right", "root", 0.55, ((-0.1, -0.95, 0.3), (0.3, -1.4, 0.15)), chance=0.4),
    Trunk("superior right", "root", 0.93, ((-0.2, -1.0, 1.25), (0.25, -1.4, 1.05)), chance=0.35),
    Trunk("caudate", "root", 0.5, ((-0.75, -0.15, 0.15), (-0.9, -0.05, -0.15)), chance=0.5),
    Trunk("segment 8", "middle", 0.3, ((0.1, 0.25, 1.3), (0.65, 0.4, 1.15)), chance=0.6),
    Trunk("segment 5", "middle", 0.7, ((0.45, 0.55, 0.05), (0.95, 0.3, -0.6)), chance=0.35),
    Trunk("fissure", "left", 0.25, ((-0.7, 0.8, 1.0), (-0.65, 1.4, 0.55)), chance=0.5),
    Trunk("superior left", "left", 0.2, ((-1.4, 0.15, 1.3), (-2.1, 0.2, 1.15)), chance=0.5),
)


if __name__ == "__main__":
    livers, shapes, work = arguments(__doc__, "livers", "shapes", "work")
    cases = 2 * real_cases(livers, work) + grow_phantoms(shapes, 56, work / "phantoms")
    cases += grow_phantoms(shapes, PHANTOMS, work / "more_phantoms", 8, MORE_VEINS)
    bundle(train_in_context(cases, work, "fast", STEPS, 1.5, patch=(64, 64, 64), batch=2), "vessels-3")
