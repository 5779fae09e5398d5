"""Train the vessel model further on real livers: python recipes/vessels_on_real.py LIVERS SHAPES WORK

The arguments are those of tumours.py, and the two can share WORK. The run starts from the bundled vessel model, whose
rooted trees also label the real livers. It sees them with more noise, thicker slices and painted lesions.
"""

from bundle import arguments, bundle
from real_variants import grow_phantoms, label_livers, make_variants

from hepatree.verbs.train import train_or_resume

STEPS = 13_000
# In thicker slices the model's own labels miss too much.
MAX_SLICE_MM = 2.5


def real_cases(livers, work):
    variants = make_variants(livers, label_livers(livers, work / "labelled"), 10, work / "variants")
    return [case for case, slice_mm in variants if slice_mm < MAX_SLICE_MM and int(case.name[-2:]) < 6]


if __name__ == "__main__":
    livers, shapes, work = arguments(__doc__, "livers", "shapes", "work")
    cases = real_cases(livers, work) + grow_phantoms(shapes, 56, work / "phantoms")
    settings = {"method": "supervised", "start": "bundled", "steps": STEPS, "cache": work / "cache"}
    bundle(train_or_resume(cases, work / "vessels", unchecked=True, **settings), "vessels-2")
