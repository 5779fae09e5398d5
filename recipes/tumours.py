"""Rebuild the lesion model: python recipes/tumours.py LIVERS SHAPES WORK

LIVERS holds LiTS livers with their surroundings, as <case>/ct.nii.gz, liver.nii.gz, tumours.nii.gz and
segments.nii.gz. SHAPES is a data set of liver masks that phantoms grow in. WORK takes the training data and the run.
"""

from bundle import arguments, bundle
from real_variants import grow_phantoms, label_livers, make_variants

from hepatree.io.datasets import find_cases
from hepatree.structures import TUMOURS
from hepatree.verbs.train import train_or_resume

STEPS = 14_000


def lesion_cases(livers, shapes, work):
    variants = make_variants(livers, label_livers(livers, work / "labelled"), 10, work / "variants")
    real = [case for case in find_cases(livers) if TUMOURS in case.masks]
    return [case for case, _ in variants] + 2 * real + grow_phantoms(shapes, 56, work / "phantoms")[::3]


if __name__ == "__main__":
    livers, shapes, work = arguments(__doc__, "livers", "shapes", "work")
    cases = lesion_cases(livers, shapes, work)
    settings = {"preset": "tumours", "method": "supervised", "steps": STEPS, "cache": work / "cache"}
    bundle(train_or_resume(cases, work / "tumours", unchecked=True, **settings), "tumours-1")
