"""Fuzz the readers that we wrote: python tests/fuzz.py [SECONDS]. Anything but a result or an InputError is a fault."""

import random
import sys
import tempfile
import time
import traceback
import warnings
from collections import Counter
from contextlib import suppress
from pathlib import Path

from formats import ENCODERS, enhanced, noise, save, slices_of, write_itk, zipped
from pydicom import uid
from shapes import marker

from hepatree import InputError
from hepatree.io.findings_csv import read_rejected
from hepatree.io.masks import load_mask
from hepatree.io.volumes import load_ct
from hepatree.planning.removal import Removal
from hepatree.structures import mask_names

ODD_VALUES = [None, "", 0, 1, -1, 3, 65535, "1e308", "nan", [0, 0], [0] * 3, [0] * 6, [1, 0, 0] * 2, ["1e30"] * 3]
WORDS = [
    "liver",
    "portal",
    "vein",
    "Couinaud segment 4",
    "lesion",
    "Segment_1",
    "ignore",
    "",
    "~^",
    "肝",
    "=1",
    "9" * 30,
]


def garbled(content, rng):
    content = bytearray(content)
    for _ in range(rng.choice([1, 1, 3, 20])):
        at = rng.randrange(len(content) + 1)
        content[at : at + rng.choice([1, 1, 1, 0, 4, len(content)])] = rng.randbytes(rng.choice([1, 1, 1, 0, 4]))
    return bytes(content)


def series(folder, rng):
    images = slices_of(noise((6, 5, rng.randint(1, 5))))
    syntax = rng.choice([uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian, *ENCODERS])
    save(enhanced(images) if rng.random() < 0.3 else images, folder, syntax)
    return folder


def dicom_tags(folder, rng):
    images = slices_of(noise((6, 5, rng.randint(1, 5))))
    for _ in range(rng.randint(1, 3)):
        keyword, value = rng.choice([each.keyword for each in images[0]]), rng.choice(ODD_VALUES)
        for image in rng.sample(images, rng.choice([1, len(images)])):
            with suppress(Exception):
                delattr(image, keyword) if value is None else setattr(image, keyword, value)
    with suppress(Exception):  # pydicom cannot write every value.
        save(images, folder / "ct")
    return lambda: load_ct(folder / "ct")


def dicom_bytes(folder, rng):
    path = rng.choice(sorted(series(folder / "ct", rng).iterdir()))
    path.write_bytes(garbled(path.read_bytes(), rng))
    return lambda: load_ct(folder / "ct")


def archive(folder, rng):
    path = zipped(series(folder / "outer/ct", rng))
    if rng.random() < 0.5:
        path.write_bytes(garbled(path.read_bytes(), rng))
        path = zipped(folder / "outer")
    else:
        path.write_bytes(garbled(path.read_bytes(), rng))
    return lambda: load_ct(path)


def segment_names(folder, rng):
    fields = {}
    for number in range(rng.randint(1, 4)):
        fields[f"Segment{number}_Name"] = " ".join(rng.choices(WORDS, k=rng.randint(1, 2)))
        fields |= {
            f"Segment{number}_{key}": rng.choice([0, 1, 2, 300, -1, "x"])
            for key in ("Layer", "LabelValue")
            if rng.random() < 0.6
        }
    path = write_itk(marker(), folder / "mask.seg.nrrd", **fields)
    return lambda: load_mask(rng.choice(mask_names()), path)


def findings(folder, rng):
    (folder / "findings.csv").write_bytes(garbled(b'id,rejected,note\r\nFa,x,"a, b"\r\nFb,,\r\n', rng))
    return lambda: read_rejected(folder / "findings.csv", ["Fa", "Fb"])


def removal(folder, rng):
    return lambda: Removal.parse(garbled(b"right-hepatectomy+4b,1-3+branch:12+tumour:1", rng).decode("latin-1"))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    faults, runs, end = {}, Counter(), time.monotonic() + float(sys.argv[1] if sys.argv[1:] else 180)
    while time.monotonic() < end:
        rng = random.Random(seed := runs.total())
        make = rng.choice([dicom_tags, dicom_bytes, archive, segment_names, findings, removal])
        runs[make.__name__] += 1
        with tempfile.TemporaryDirectory() as scratch:
            read = make(Path(scratch), rng)
            try:
                read()
            except InputError:
                pass
            except Exception as error:
                ours = [each for each in traceback.extract_tb(error.__traceback__) if "hepatree" in each.filename]
                faults.setdefault(
                    (ours[-1].name, ours[-1].lineno, type(error)), f"{make.__name__}, seed {seed}: {error!r}"
                )
    print(dict(runs), *(f"{where}: {what}" for where, what in faults.items()), sep="\n")
    sys.exit(bool(faults))
