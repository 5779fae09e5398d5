"""DICOM images and segmentations."""
