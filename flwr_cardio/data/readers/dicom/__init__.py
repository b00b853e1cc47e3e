"""Cines from DICOM exports: headers, examinations, stacks, pixels and segmentations."""
