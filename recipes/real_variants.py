"""Many patients from few real livers, with model-labelled veins and with real and painted lesions."""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import torch
from liver_variants import moved
from painted_lesions import carcinoma, draw_look, lobulated, transplant
from scipy import ndimage
from trunk_labels import label_scan

from hepatree.geometry.grid import Grid
from hepatree.geometry.resample import resample, voxel_indices
from hepatree.geometry.volume import Volume
from hepatree.geometry.voxels import bounding_box, voxels_of
from hepatree.io.datasets import find_cases, read_case
from hepatree.io.files import atomic_folder
from hepatree.io.masks import load_liver
from hepatree.io.volumes import write_volume
from hepatree.nets.model import Model, bundled_model
from hepatree.phantom.fields import cover, smooth_noise
from hepatree.phantom.scanner import make_phantom
from hepatree.prepare.framing import Target
from hepatree.structures import CAVA, HEPATIC, LIVER, PORTAL, SEGMENTS, TRUNKS, TUMOURS, VESSELS

MARGIN_VOXELS = 9


class ShiftEnsemble(Model):
    """The mean over shifts by a voxel, to which a network with strides is not quite indifferent."""

    def logits(self, view, device):
        total = 0
        for shift in (each for each in product((0, 1), repeat=3) if sum(each) % 2 == 0):
            images, inside = (np.roll(each, shift, (-3, -2, -1)) for each in (view.images, view.inside))
            logits = super().logits(replace(view, images=images, inside=inside), device)
            total += logits.float().roll([-step for step in shift], (1, 2, 3)) / 4
        return total


def write_case(folder, grid, **volumes):
    with atomic_folder(folder) as partial:
        for name, data in volumes.items():
            data = np.rint(data).astype(np.int16) if name == "ct" else data.astype(np.uint8)
            write_volume(Volume(data, grid), partial / f"{name}.nii.gz")


def label_livers(livers, out):
    """Each liver on an isotropic grid, with all its masks. The veins are model-labelled."""
    bundled = bundled_model(Target.VESSELS)
    model = ShiftEnsemble(*(value for name, value in vars(bundled).items() if not name.startswith("_")))
    for case in find_cases(livers):
        if not (folder := out / case.name).exists():
            ct, masks = read_case(case, case.masks)
            ct, liver, labels = label_scan(case.name, ct, masks.pop(LIVER), masks.get(TUMOURS), model)
            in_liver = (liver.data > 0) & (labels != CAVA)
            others = {SEGMENTS: masks[SEGMENTS].labels_on(ct.grid).data}
            if TUMOURS in masks:
                others[TUMOURS] = resample(masks[TUMOURS], ct.grid, fill=0) > 0.5
            veins = {VESSELS: labels * in_liver, TRUNKS: labels * ~in_liver}
            write_case(folder, ct.grid, ct=ct.data, liver=liver.data, **veins, **others)
    return find_cases(out)


def grow_phantoms(shapes, count, out, seed=4, more_veins=()):
    masks = find_cases(shapes)
    for number in range(count):
        if not (folder := out / f"phantom_{number:03}").exists():
            mask = load_liver(masks[(1 + number * len(masks) // count) % len(masks)].liver)
            phantom = make_phantom(np.random.default_rng([seed, number]), mask, more_veins=more_veins)
            names = ("ct", LIVER, VESSELS, TUMOURS)
            write_case(folder, phantom.ct.grid, **{name: getattr(phantom, name).data for name in names})
    return find_cases(out)


@dataclass
class Patient:
    grid: Grid
    hu: np.ndarray
    liver: np.ndarray
    tumours: np.ndarray
    veins: np.ndarray
    slice_mm: float

    @classmethod
    def read(cls, case, slice_mm):
        ct, masks = read_case(case, [VESSELS, TRUNKS, TUMOURS])
        box = bounding_box(masks[LIVER].data, MARGIN_VOXELS)
        volumes = ct.data, masks[LIVER].data > 0, masks[TUMOURS].data > 0, masks[VESSELS].data + masks[TRUNKS].data
        hu, *others = (np.ascontiguousarray(each[box]) for each in volumes)
        return cls(ct.grid.crop(box), hu.astype(np.float32), *others, slice_mm)

    @property
    def liver_hu(self):
        return np.median(self.hu[self.liver & ~self.tumours][::7])

    def noise(self):
        """This scan's own noise, taken from plain liver and spread over the whole grid."""
        detail = self.hu - ndimage.gaussian_filter(self.hu, (1.5, 1.5, 0))
        plain = ndimage.minimum_filter(self.liver & (self.veins == 0) & ~self.tumours, 7)
        limit = 3 * detail[plain].std()
        noise, empty, rng = np.zeros_like(detail), np.ones_like(plain), np.random.default_rng(0)
        for _ in range(45):
            shift = rng.integers(detail.shape)
            taken = empty & np.roll(plain, shift, (0, 1, 2))
            np.copyto(noise, np.roll(detail, shift, (0, 1, 2)), where=taken)
            empty &= ~taken
        return 1.15 * noise.clip(-limit, limit)

    def donors(self):
        pieces, liver_hu = ndimage.label(self.tumours)[0], self.liver_hu
        for number in np.flatnonzero(np.bincount(pieces[self.tumours]) * self.grid.voxel_ml > 0.7):
            box = bounding_box(pieces == number, 4)
            share = ndimage.gaussian_filter((pieces[box] == number).astype(np.float32), 0.8)
            inner = ndimage.minimum_filter(self.liver[box], 3).astype(np.float32)
            hu = (self.hu[box] - liver_hu) * inner + (1 - inner) * np.median(self.hu[box][share > 0.5] - liver_hu)
            yield ndimage.gaussian_filter(hu, 0.7), share


def vary(patient, noise, donors, rng):
    """The volumes of another patient, by name."""
    grid, liver_hu = patient.grid, patient.liver_hu
    new = replace(patient, **{name: getattr(patient, name).copy() for name in ("hu", "liver", "tumours", "veins")})
    change_enhancement(new, liver_hu, rng)
    places = voxels_of(ndimage.minimum_filter(new.liver[::2, ::2, ::2], 3)) * 2
    look, typical_mm = draw_look(rng), np.exp(rng.uniform(np.log(5), np.log(13)))
    radii = list(np.clip(typical_mm * np.exp(rng.normal(0, 0.45, rng.choice([0, 2, 5, 9, 14, 22]))), 3.5, 30))
    if rng.random() < 0.5 and patient.tumours.sum() < 0.1 * patient.liver.sum():
        radii.insert(0, rng.uniform(22, 68))
    for radius_mm in radii:
        centre = places[rng.integers(len(places))]
        if radius_mm > 30:
            push_aside(new, centre, radius_mm * rng.uniform(0.6, 0.9))
        kind, contrast_hu = look if rng.random() < 0.6 else draw_look(rng)
        if radius_mm > 30 and rng.random() < 0.45:
            kind = carcinoma
        if radius_mm < 30 and rng.random() < 0.2:
            box, share, above = transplant(donors[rng.integers(len(donors))], grid, grid.to_mm(centre), rng)
            filled, label = cover(share - 0.2, 0.4), share > 0.5
        else:
            box, depth = lobulated(grid, grid.to_mm(centre), radius_mm, rng)
            above, edge_mm = kind(grid.crop(box), depth, contrast_hu * rng.uniform(0.85, 1.25), liver_hu, rng)
            # An outline follows a lesion's faint edge, not its half-way brightness.
            filled, label = cover(depth, edge_mm), depth > -edge_mm / 6
        paint(new, box, filled, label, liver_hu + above, noise[box], rng)
    outline = new.liver
    if rng.random() < 0.7:
        # Masks stray into fat and the gallbladder, which are no lesions.
        coarse = Grid.around(grid.corners_mm, 2.5)
        share = ndimage.gaussian_filter(resample(Volume(new.liver, grid), coarse), rng.uniform(0.5, 1.8))
        share += rng.uniform(0, 0.12) * smooth_noise(coarse, 30, rng).clip(-2, 2) + rng.uniform(-0.03, 0.1)
        outline = resample(Volume(share, coarse), grid) > 0.5
    vessels = new.veins * (outline & (new.veins != CAVA))
    return {"ct": rescan(new, noise, liver_hu, rng), LIVER: outline, VESSELS: vessels, TUMOURS: new.tumours & outline}


def change_enhancement(patient, liver_hu, rng):
    """Uneven liver, and veins from unfilled to vivid. Sometimes bile ducts are dilated."""
    hu, grid = patient.hu, patient.grid
    hu += patient.liver * (rng.uniform(0, 7) * np.tanh(smooth_noise(grid, rng.uniform(50, 140), rng) * 1.5))
    fine = (0.7, 0.7, max(0.7, patient.slice_mm / 3))
    for tree, lowest in ((PORTAL, -0.2), (HEPATIC, -0.5)):
        if (own := patient.veins == tree).any():
            contrast_hu = np.median(hu[own]) - liver_hu
            hu += ndimage.gaussian_filter(own.astype(np.float32), fine) * contrast_hu * rng.uniform(lowest, 0.6)
    if rng.random() < 0.15:
        portal = ndimage.gaussian_filter((patient.veins == PORTAL).astype(np.float32), 1)
        ducts = np.roll(cover(portal - rng.uniform(0.3, 0.6), 0.5), rng.choice([-3, -2, 2, 3], 3), (0, 1, 2))
        hu += ducts * (patient.veins == 0) * patient.liver * (20 - hu) * rng.uniform(0.5, 1)


def push_aside(patient, centre, radius_mm):
    """Each shell around a mass keeps its volume, so the veins bend around it and the liver bulges."""
    offsets = voxel_indices(patient.grid.shape) - torch.tensor(centre)
    distance = offsets.norm(dim=-1, keepdim=True) + 1e-3
    kept = (1 - (radius_mm / patient.grid.spacing_mm[0] / distance) ** 3).clamp(min=0) ** (1 / 3)
    source = (torch.tensor(centre) + offsets * kept).numpy()
    nearest = np.ravel_multi_index(tuple(np.rint(np.moveaxis(source, -1, 0)).astype(int)), patient.grid.shape, "clip")
    patient.hu = moved(source, patient.hu)[0]
    for name in ("liver", "tumours", "veins"):
        setattr(patient, name, getattr(patient, name).take(nearest))


def paint(patient, box, filled, label, lesion_hu, noise, rng):
    blur = (0.5, 0.5, max(0.5, patient.slice_mm / 3))
    room = patient.liver[box] & (patient.veins[box] != CAVA)
    # The widest veins run on past a lesion.
    wide = ndimage.gaussian_filter((patient.veins[box] > 0).astype(np.float32), 1.5) > rng.uniform(0.45, 0.8)
    room &= ~(ndimage.maximum_filter(wide, 3) & (patient.veins[box] > 0))
    filled = ndimage.gaussian_filter(filled * room, blur)
    # Where two independent noises blend, their sum would be weaker than either.
    noise = noise * np.sqrt(1 - (1 - filled.clip(0, 1)) ** 2)
    patient.hu[box] += filled * (ndimage.gaussian_filter(lesion_hu, blur) - patient.hu[box]) + noise
    patient.tumours[box] |= label & room
    patient.veins[box] *= ~(label & room)


def rescan(patient, noise, liver_hu, rng):
    """More noise, thicker slices, and the clipping of an export."""
    ct = Volume(patient.hu + noise[::-1, ::-1] * rng.choice([0, 0, 0.7, 1.2]), patient.grid)
    if patient.slice_mm < 2.5 and rng.random() < 0.4:
        slice_mm, voxel_mm = rng.uniform(2.5, 5.5), ct.grid.spacing_mm[0]
        ct = Volume(ndimage.gaussian_filter1d(ct.data, slice_mm / voxel_mm / 3.2, axis=2), ct.grid)
        slices = Grid.around(ct.grid.corners_mm, (voxel_mm, voxel_mm, slice_mm))
        ct = Volume(resample(Volume(resample(ct, slices, average=False), slices), patient.grid), patient.grid)
    return ct.data.clip(max=max(160, liver_hu + 40) if rng.random() < 0.3 else None)


def make_variants(livers, labelled, count, out):
    """Only the livers whose lesions are labelled are used. Returns each case with its original slice thickness."""
    thickness = {case.name: load_liver(case.liver).grid.spacing_mm.max() for case in find_cases(livers)}
    patients = {case.name: Patient.read(case, thickness[case.name]) for case in labelled if TUMOURS in case.masks}
    donors = [donor for each in patients.values() if each.slice_mm < 3 for donor in each.donors()]
    for number, (name, patient) in enumerate(patients.items()):
        todo = [variant for variant in range(count) if not (out / f"{name}_{variant:02}").exists()]
        noise = patient.noise() if todo else None
        for variant in todo:
            volumes = vary(patient, noise, donors, np.random.default_rng([5, number, variant]))
            write_case(out / f"{name}_{variant:02}", patient.grid, **volumes)
    return [(case, thickness[case.name[:-3]]) for case in find_cases(out)]
