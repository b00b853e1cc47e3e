"""Copies ACDC's patient folders into five hospitals of unequal size, of which two have no contours.

Usage: python examples/five_hospitals.py ACDC_FOLDER NEW_FOLDER
"""

import shutil
import sys
from itertools import cycle
from pathlib import Path

HOSPITALS = {"A": "Alder", "B": "Birch", "C": "Cedar", "D": "Dogwood", "E": "Elm"}
WITHOUT_CONTOURS = "CE"
# ACDC numbers its patients by class, so the hospitals take turns.
TURNS = "ABCDABCAEBDACBAEDCBA"

if len(sys.argv) != 3 or not (patients := sorted(Path(sys.argv[1]).glob("*/"))):
    sys.exit(__doc__)
if Path(sys.argv[2]).exists():
    sys.exit(f"{sys.argv[2]} exists already. Name a new folder.")
for patient, turn in zip(patients, cycle(TURNS)):
    masks = shutil.ignore_patterns("*_gt.nii*") if turn in WITHOUT_CONTOURS else None
    shutil.copytree(patient, Path(sys.argv[2], HOSPITALS[turn], patient.name), ignore=masks)
