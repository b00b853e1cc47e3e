"""Cines from DICOM exports: headers, examinations, stacks, pixels and segmentations.

Each examination is a study, named after its patient. Slices are found by their position, so a stack may be one series
or many. Localisers, long-axis views and other sequences, such as flow and perfusion, are set aside. If no stack lies or
is named as a short-axis one, another is taken, and `predict` refers it.

Common faults are mended, always with a warning. Duplicates are dropped, and the last whole scan of a repeated slice is
kept. Missing frames are interpolated, unless the gap exceeds 30% of the beat, and the neighbours of a missing slice
share its depth. Quality control refers every study that lost a slice or a frame.

The reader is tested on public exports from GE, Siemens and Philips.
"""
