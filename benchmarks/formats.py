"""Check the readers against SimpleITK's on your own files: python benchmarks/formats.py FOLDER

Each folder of DICOM images, and each SEG, NIfTI, NRRD and MetaImage file below FOLDER, gets a row.
"""

import argparse
import warnings
from pathlib import Path

import highdicom
import numpy as np
import pydicom
import SimpleITK

import hepatree
from hepatree.geometry.grid import LPS
from hepatree.io.volumes import IMAGE_SUFFIXES, load_ct
from hepatree.report.text import table


def beside_simpleitk(path, volume):
    files = SimpleITK.ImageSeriesReader.GetGDCMSeriesFileNames(str(path)) if path.is_dir() else [str(path)]
    if path.is_dir() and len(files) == 1 and volume.grid.shape[2] > 1:
        return beside_pydicom(files[0], volume)
    image = SimpleITK.ReadImage(files if len(files) > 1 and volume.grid.shape[2] > 1 else files[0])
    theirs = SimpleITK.GetArrayFromImage(image).T
    if len(files) > 1:
        # Slice by slice, since SimpleITK neither shears nor fills gaps.
        places = [SimpleITK.ReadImage(file).GetOrigin() for file in files[: theirs.shape[2]]]
        indices = volume.grid.to_index(places * LPS)
        apart_mm = np.abs((indices - indices.round() * (0, 0, 1)) * volume.grid.spacing_mm).max()
        ours = volume.data[..., indices[:, 2].round().astype(int)]
    else:
        corners = [image.TransformIndexToPhysicalPoint(each) for each in volume.grid.corner_indices.tolist()]
        apart_mm, ours = np.abs(corners * LPS - volume.grid.corners_mm).max(), volume.data
    return f"{'same' if np.array_equal(ours, theirs) else 'OTHER'} voxels, {apart_mm:.3f} mm apart"


def beside_pydicom(file, volume):
    """SimpleITK stacks an enhanced file's frames in their stored order, wherever they lie."""
    theirs = SimpleITK.GetArrayFromImage(SimpleITK.ReadImage(file)).T
    frames = pydicom.dcmread(file).PerFrameFunctionalGroupsSequence
    indices = volume.grid.to_index([each.PlanePositionSequence[0].ImagePositionPatient for each in frames] * LPS)
    same = np.array_equal(volume.data[..., indices[:, 2].round().astype(int)], theirs)
    apart_mm = np.abs((indices - indices.round() * (0, 0, 1)) * volume.grid.spacing_mm).max()
    return f"{'same' if same else 'OTHER'} voxels, {apart_mm:.3f} mm from their tags"


def beside_highdicom(path, volume):
    try:
        seg = highdicom.seg.segread(path)
        frames = seg.pixel_array > (127 if seg.SegmentationType == "FRACTIONAL" else 0)
    except RuntimeError:
        return f"highdicom cannot decode it; {np.count_nonzero(volume.data)} voxels"
    theirs = np.zeros(volume.grid.shape, np.uint8)
    for frame, groups in zip(frames, seg.PerFrameFunctionalGroupsSequence, strict=True):
        plane = round(volume.grid.to_index(np.array(groups.PlanePositionSequence[0].ImagePositionPatient) * LPS)[2])
        number = groups.SegmentIdentificationSequence[0].ReferencedSegmentNumber
        theirs[..., plane] = np.maximum(theirs[..., plane], frame.T * number)
    return f"{'same' if np.array_equal(volume.data, theirs) else 'OTHER'} voxels; {np.count_nonzero(theirs)} of them"


def row(path, is_seg):
    try:
        volume = hepatree.read_volume(path)
    except hepatree.InputError as error:
        return ["", "", str(error).removeprefix(f"{path}: ")]
    try:
        load_ct(path)
        verdict = "opens"
    except hepatree.InputError as error:
        verdict = str(error).removeprefix(f"{path}: ")[:60]
    return [
        " × ".join(map(str, volume.grid.shape)),
        (beside_highdicom if is_seg else beside_simpleitk)(path, volume),
        verdict,
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder, inputs = parser.parse_args().folder, {}
    warnings.simplefilter("ignore")
    SimpleITK.ProcessObject.SetGlobalWarningDisplay(False)
    for path in sorted(each for each in folder.rglob("*") if each.is_file()):
        if path.name.endswith(IMAGE_SUFFIXES):
            inputs[path] = False
        elif pydicom.misc.is_dicom(path):
            is_seg = pydicom.dcmread(path, stop_before_pixels=True).get("Modality") == "SEG"
            inputs[path if is_seg else path.parent] = is_seg
    rows = [[str(path.relative_to(folder)), *row(path, is_seg)] for path, is_seg in inputs.items()]
    print(table([["Input", "Shape", "Beside the peer", "As a CT"], *rows]))
