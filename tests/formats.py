"""Volumes written as scanners and viewers write them."""

import shutil
import zipfile

import imagecodecs
import numpy as np
import SimpleITK
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.encaps import encapsulate
from scipy.spatial.transform import Rotation

from hepatree import Grid, Volume

TO_LPS = np.array([-1, -1, 1])
PATIENT = {
    "PatientName": "Müller^Testname",
    "PatientID": "ID4711X",
    "PatientBirthDate": "19470811",
    "PatientSex": "F",
    "StudyDate": "20240229",
    "StudyTime": "101500",
    "StudyID": "S1",
    "AccessionNumber": "ACC0815",
}
ENCODERS = {
    uid.JPEGLosslessSV1: lambda pixels, bits: imagecodecs.jpeg8_encode(pixels, lossless=True, bitspersample=bits),
    uid.JPEGLossless: lambda pixels, bits: imagecodecs.jpeg8_encode(
        pixels, lossless=True, predictor=6, bitspersample=bits
    ),
    uid.JPEGLSLossless: lambda pixels, bits: imagecodecs.jpegls_encode(pixels),
    uid.JPEG2000Lossless: lambda pixels, bits: imagecodecs.jpeg2k_encode(pixels, codecformat="j2k", bitspersample=bits),
}


def axial(data, spacing=(0.7, 0.8, 2.5), origin=(40, 55, -120)):
    """As a head-first scan is stored."""
    return Volume(data, Grid.upright(data.shape, np.multiply(spacing, TO_LPS), origin))


def tilted(shape, spacing, degrees=15):
    """The slices lean, and the table moves straight along z."""
    affine = axial(np.zeros(shape), spacing).grid.affine.copy()
    affine[:3, :2] = Rotation.from_euler("x", degrees, degrees=True).as_matrix() @ affine[:3, :2]
    return Grid(shape, affine)


def noise(shape=(12, 10, 6), seed=0):
    return axial(np.random.default_rng(seed).integers(-1000, 1500, shape, dtype=np.int16))


def decimals(numbers):
    return [f"{number:.9g}" for number in numbers]


def slices_of(volume, bits=16, signed=True, intercept=0, **tags):
    """A classic CT image for each plane of the last axis."""
    grid, series = volume.grid, uid.generate_uid()
    images = []
    for n in range(grid.shape[2]):
        image = Dataset()
        image.update({"SpecificCharacterSet": "ISO_IR 100", **PATIENT})
        image.SOPClassUID, image.SOPInstanceUID, image.Modality = uid.CTImageStorage, uid.generate_uid(), "CT"
        image.StudyInstanceUID, image.SeriesInstanceUID, image.FrameOfReferenceUID = "2.25.1", series, "2.25.2"
        image.ImageType, image.SeriesNumber, image.InstanceNumber = ["ORIGINAL", "PRIMARY", "AXIAL"], 2, n + 1
        image.ImagePositionPatient = decimals(grid.to_mm([0, 0, n]) * TO_LPS)
        image.ImageOrientationPatient = decimals(((grid.affine[:3, :2] / grid.spacing_mm[:2]).T * TO_LPS).ravel())
        image.PixelSpacing, image.SliceThickness = decimals(grid.spacing_mm[1::-1]), 1
        image.Columns, image.Rows = grid.shape[:2]
        image.SamplesPerPixel, image.PhotometricInterpretation = 1, "MONOCHROME2"
        image.BitsAllocated = 8 if bits == 8 else 16
        image.BitsStored, image.HighBit, image.PixelRepresentation = bits, bits - 1, int(signed)
        image.RescaleSlope, image.RescaleIntercept = 1, intercept
        stored = (volume.data[..., n].T.astype(int) - intercept) % 2**bits
        image.PixelData = stored.astype("u1" if bits == 8 else "<u2").tobytes()
        image.update(tags)
        images.append(image)
    return images


def save(images, folder, syntax=uid.ExplicitVRLittleEndian, name="IM{}"):
    folder.mkdir(parents=True, exist_ok=True)
    for n, image in enumerate(images):
        image.file_meta = FileMetaDataset()
        image.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian if syntax == uid.RLELossless else syntax
        frames = np.frombuffer(image.PixelData, "<u2")
        if syntax == uid.RLELossless:
            image.compress(syntax, encoding_plugin="pydicom", generate_instance_uid=False)
        elif syntax in ENCODERS:
            frames = frames.reshape(-1, image.Rows, image.Columns)
            image.PixelData = encapsulate([bytes(ENCODERS[syntax](each, image.BitsStored)) for each in frames])
        elif syntax == uid.ExplicitVRBigEndian:
            image.PixelData = frames.byteswap().tobytes()
        image.save_as(folder / name.format(n), enforce_file_format=True)
    return folder


def enhanced(images):
    """The same images as the frames of one file."""

    def group(image, **keywords):
        groups = Dataset()
        for sequence, names in keywords.items():
            item = Dataset()
            item.update({name: image[name].value for name in names if name in image})
            setattr(groups, sequence, [item])
        return groups

    own = {
        "PlanePositionSequence": ["ImagePositionPatient"],
        "PixelValueTransformationSequence": ["RescaleSlope", "RescaleIntercept"],
        "FrameContentSequence": ["TemporalPositionIndex"],
    }
    shared = {"PlaneOrientationSequence": ["ImageOrientationPatient"], "PixelMeasuresSequence": ["PixelSpacing"]}
    moved = {name for names in (*own.values(), *shared.values()) for name in names}
    whole = Dataset()
    whole.update({element.keyword: element.value for element in images[0] if element.keyword not in moved})
    whole.SOPClassUID, whole.NumberOfFrames = uid.EnhancedCTImageStorage, len(images)
    whole.SharedFunctionalGroupsSequence = [group(images[0], **shared)]
    whole.PerFrameFunctionalGroupsSequence = [group(image, **own) for image in images]
    whole.PixelData = b"".join(image.PixelData for image in images)
    return [whole]


def zipped(folder, path=None):
    """Replace a folder by its zip, which holds the folder itself."""
    path = path or folder.with_name(f"{folder.name}.zip")
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for file in sorted(folder.rglob("*")):
            archive.write(file, file.relative_to(folder.parent))
    shutil.rmtree(folder)
    return path


def write_itk(volume, path, layers=None, compress=False, **fields):
    data = volume.data.T if layers is None else np.stack([layer.T for layer in layers], axis=-1)
    image = SimpleITK.GetImageFromArray(data, isVector=layers is not None)
    image.SetSpacing(volume.grid.spacing_mm.tolist())
    image.SetOrigin((volume.grid.affine[:3, 3] * TO_LPS).tolist())
    image.SetDirection((volume.grid.affine[:3, :3] / volume.grid.spacing_mm * TO_LPS[:, None]).ravel().tolist())
    for key, value in fields.items():
        image.SetMetaData(key, str(value))
    SimpleITK.WriteImage(image, path, compress)
    return path


def assert_same(read, volume):
    """The same values in the same places, however the axes are stored."""
    assert read.upright().grid.same_as(volume.upright().grid)
    np.testing.assert_array_equal(read.upright().data, volume.upright().data)
