"""Give the lesion model new coarse levels: python recipes/tumours_in_context.py LIVERS SHAPES WORK

The arguments and the cases are those of tumours.py.
"""

from bundle import arguments, bundle, train_in_context
from tumours import lesion_cases

STEPS = 12_000

if __name__ == "__main__":
    livers, shapes, work = arguments(__doc__, "livers", "shapes", "work")
    cases = lesion_cases(livers, shapes, work)
    bundle(train_in_context(cases, work, "tumours", STEPS, 2.5, patch=(80, 80, 48), batch=2), "tumours-2")
