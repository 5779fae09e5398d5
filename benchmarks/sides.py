"""Each function loads its inputs and returns the work to time. It imports what it needs, so peak memory is its own."""

import multiprocessing
import tempfile
from functools import partial
from pathlib import Path

import numpy as np


def volumes(folder):
    from hepatree.io.datasets import find_cases, read_case

    ct, masks = read_case(find_cases(folder)[0], ["vessels"])
    return ct, masks["liver"], masks["vessels"]


def anatomy(folder):
    import hepatree

    ct = volumes(folder)[0]
    return lambda: hepatree.segment(ct, device="cpu") and None


def vessels(folder):
    import torch

    from hepatree.inference.analysis import analyse
    from hepatree.nets.model import Models

    ct, liver, _ = volumes(folder)
    return lambda: analyse(ct, {"liver": liver}, Models(), torch.device("cpu"), wanted=["trunks"]) and None


def _pipeline(folder, pipeline):
    ct, liver, _ = (each.upright() for each in volumes(folder))
    return lambda: pipeline(ct.data, liver.data, ct.grid.spacing_mm).any() and None


def papers_pipeline(folder):
    from peers.pipelines import papers_pipeline

    return _pipeline(folder, papers_pipeline())


def nnunet(folder):
    from peers.pipelines import nnunet_pipeline

    return _pipeline(folder, nnunet_pipeline(_has_bfloat16()))


def _has_bfloat16():
    import torch

    from hepatree.nets.device import fastest_dtype

    return fastest_dtype(torch.device("cpu")) == torch.bfloat16


def _trainer(cases, method, preset="paper"):
    import torch
    from splits import split

    from hepatree.learning.learner import Role
    from hepatree.learning.methods import METHODS
    from hepatree.learning.patches import Pool
    from hepatree.learning.presets import PRESETS
    from hepatree.learning.trainer import Trainer
    from hepatree.prepare.intake import CasePreparer

    preset, sets, scratch = PRESETS[preset], split(cases, "A"), Path(tempfile.mkdtemp())
    intake = CasePreparer(
        preset.framing, preset.multiclass, Path(tempfile.gettempdir()) / "prepared", lambda _, liver: liver
    )
    pools = {
        role: Pool(intake.prepare_all(sets[role], True, quiet=True), scratch / role)
        for role in (Role.CLEAN, Role.NOISY)
    }
    return Trainer(METHODS[method], preset, pools, pools[Role.CLEAN].classes, 0, torch.device("cpu"))


def step(cases, method, preset="paper"):
    trainer, numbers = _trainer(cases, method, preset), iter(range(1000))
    return lambda: trainer.step(next(numbers), done=0.8).tolist()


def plain_step(cases, method):
    from peers.pipelines import SLICE
    from peers.steps import Plain

    sets = []
    for pool in _trainer(cases, method).pools.values():
        sets.append([])
        for case in pool.cases:
            labels = case.load("labels")
            middle = [slice((side - SLICE) // 2, (side + SLICE) // 2) for side in labels.shape[:2]]
            planes = np.concatenate([case.load("images"), [labels == 1]], dtype=np.float32)[:, *middle]
            sets[-1] += list(np.moveaxis(planes, -1, 0).copy())
    return partial(Plain(method).step, *sets)


def step_losses(cases, method):
    """Both losses for one batch and the same weights, without dropout and noise."""
    import torch
    from peers.steps import Plain

    import hepatree.learning.step

    hepatree.learning.step.TEACHER_NOISE = 0
    trainer, plain = _trainer(cases, method), Plain(method)
    for ours, theirs in ((trainer.student, plain.student), (trainer.partner, plain.partner)):
        theirs.load_state_dict(dict(zip(theirs.state_dict(), ours.state_dict().values(), strict=True)))
        for module in (*ours.modules(), *theirs.modules()):
            if isinstance(module, torch.nn.Dropout):
                module.p = 0.0
    drawn = trainer.draw(0)
    image, codes = (
        torch.cat([getattr(each, name) for each in drawn.batches.values()])[..., 0] for name in ("image", "codes")
    )
    ours = sum(schedule(0.8) * term(drawn) for term, schedule in trainer.method.terms.items())
    return lambda: (
        ours.item(),
        plain.loss(image, (codes == 1).float(), 0, drawn.mix_weight).item(),
    )


def _noisy_voxels(count):
    rng = np.random.default_rng(count)
    truth = rng.random(count) < 0.05
    labels = np.where(truth, rng.random(count) < 0.35, rng.random(count) < 0.002).astype(np.int64)
    vessel = 1 / (1 + np.exp(-rng.normal(np.where(truth, 1.5, -4), 1.5).astype(np.float32)))
    return labels, np.stack([1 - vessel, vessel])


def confident(count):
    import torch

    from hepatree.learning.confident import flag_label_errors

    labels, probabilities = map(torch.from_numpy, _noisy_voxels(count))
    return lambda: flag_label_errors(labels, probabilities).numpy()


def cleanlab(count, jobs):
    from cleanlab.filter import find_label_issues

    multiprocessing.set_start_method("fork", force=True)  # cleanlab's workers rely on it under Linux.
    labels, probabilities = _noisy_voxels(count)
    return partial(find_label_issues, labels, probabilities.T.copy(), filter_by="prune_by_class", n_jobs=jobs)


def _windowed(folder):
    return np.ascontiguousarray((volumes(folder)[0].data.astype(np.float32).clip(-100, 250) + 100) / 350)


def sato(folder):
    from hepatree.prepare.sato import sato

    return partial(sato, _windowed(folder))


def skimage_sato(folder):
    from skimage.filters import sato

    return partial(sato, _windowed(folder), sigmas=(1, 2, 3), black_ridges=False)


def _found_and_true(folder):
    import hepatree

    ct, liver, vessels = volumes(folder)
    return hepatree.segment(ct, liver=liver, device="cpu").vessels.data > 0, vessels.data > 0, ct.grid


def distances(folder):
    from hepatree.metrics.surface import surface_distances

    masks = _found_and_true(folder)
    return lambda: surface_distances(*masks)[:2]


def monai_distances(folder):
    """Both scores from one search for the distances."""
    import torch
    from monai.metrics.utils import get_edge_surface_distance

    *masks, grid = _found_and_true(folder)
    masks = [torch.from_numpy(np.ascontiguousarray(mask)) for mask in masks]

    def work():
        directed = get_edge_surface_distance(*masks, spacing=grid.spacing_mm.tolist(), symmetric=True)[1]
        return torch.cat(directed).mean().item(), max(each.quantile(0.95).item() for each in directed)

    return work


def deepmind_distances(folder):
    import surface_distance

    *masks, grid = _found_and_true(folder)
    masks = [np.ascontiguousarray(mask) for mask in masks]

    def work():
        found = surface_distance.compute_surface_distances(*masks, grid.spacing_mm)
        average = surface_distance.compute_average_surface_distance(found)
        return np.mean(average), surface_distance.compute_robust_hausdorff(found, 95)

    return work


def read_series(folder):
    from hepatree import read_volume

    return lambda: read_volume(folder).data


def simpleitk_series(folder):
    import SimpleITK

    def work():
        image = SimpleITK.ReadImage(SimpleITK.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder)))
        return SimpleITK.GetArrayFromImage(image).T

    return work


def write_inputs(dicom, folder):
    """Larger inputs made from a series: compressed series, a study with three phases, and long series."""
    import imagecodecs
    import pydicom
    from pydicom import encaps, uid

    images = sorted(map(pydicom.dcmread, dicom.iterdir()), key=lambda image: float(image.ImagePositionPatient[2]))
    heights = [float(image.ImagePositionPatient[2]) for image in images]
    codecs = {
        "jpeg": (uid.JPEGLosslessSV1, partial(imagecodecs.jpeg8_encode, lossless=True, bitspersample=16)),
        "jpeg2000": (uid.JPEG2000Lossless, partial(imagecodecs.jpeg2k_encode, codecformat="j2k")),
    }
    for name, (syntax, encode) in codecs.items():
        (folder / name).mkdir()
        for n, file in enumerate(sorted(dicom.iterdir())):
            image = pydicom.dcmread(file)
            stream = encode((image.pixel_array.clip(-1024) + 1024).astype(np.uint16))
            image.PixelData, image.file_meta.TransferSyntaxUID = encaps.encapsulate([bytes(stream)]), syntax
            image.PixelRepresentation, image.RescaleIntercept = 0, int(image.RescaleIntercept) - 1024
            image.save_as(folder / name / str(n))
    (folder / "phases").mkdir()
    for number, darker_hu in enumerate((50, 0, 20), start=1):
        series = uid.generate_uid()
        for n, image in enumerate(map(pydicom.dcmread, dicom.iterdir())):
            image.SeriesNumber, image.SeriesInstanceUID, image.SOPInstanceUID = number, series, uid.generate_uid()
            image.RescaleIntercept = int(image.RescaleIntercept) - darker_hu
            image.save_as(folder / "phases" / f"{number}-{n}")
    # Thinner slices, and the last one repeated, as in a long scan.
    for slices in (325, 650, 1300):
        (folder / str(slices)).mkdir()
        step = (heights[-1] - heights[0]) * 2 / slices
        for n in range(slices):
            image = images[min(round(n * step / (heights[1] - heights[0])), len(images) - 1)]
            image.ImagePositionPatient[2], image.SOPInstanceUID = f"{heights[0] + n * step:.5f}", uid.generate_uid()
            image.save_as(folder / str(slices) / str(n))
    return lambda: None
