"""Give the lesion model new coarse levels: python recipes/tumours_in_context.py LIVERS SHAPES WORK

The arguments and the cases are those of tumours.py.
"""

from dataclasses import replace

from bundle import arguments, bundle, with_new_coarse_levels
from tumours import lesion_cases

from hepatree.learning.presets import PRESETS
from hepatree.nets.model import bundled_model
from hepatree.prepare.framing import Target
from hepatree.verbs.train import train_or_resume

STEPS = 12_000

if __name__ == "__main__":
    livers, shapes, work = arguments(__doc__, "livers", "shapes", "work")
    usual = PRESETS["tumours"]
    optimisation = replace(usual.optimisation, rate=2.5 * usual.optimisation.rate)
    PRESETS["context"] = replace(usual, patch=(80, 80, 48), batch=2, optimisation=optimisation)
    settings = {"preset": "context", "method": "auto", "steps": STEPS, "cache": work / "cache"}
    start, cases = with_new_coarse_levels(bundled_model(Target.TUMOURS)), lesion_cases(livers, shapes, work)
    bundle(train_or_resume(cases, work / "tumours_in_context", start=start, unchecked=True, **settings), "tumours-2")
