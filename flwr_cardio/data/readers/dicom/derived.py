"""The UIDs of the DICOM files that we write, and where the images that we make of other formats lie.

Each UID follows from what it stands for. Writing the same thing twice then gives an archive no duplicate, and a file
that comes back is known without any record of it.
"""

import hashlib
import uuid

import numpy as np
from pydicom import Dataset

from flwr_cardio.data.readers.dicom.source import LPS_TO_RAS
from flwr_cardio.data.readers.grid import Grid
from flwr_cardio.data.readers.nifti.extension import spacing_affine
from flwr_cardio.data.readers.nifti.geometry import without_shear
from flwr_cardio.data.study import Study


def uid_of(*parts: object) -> str:
    """Under the root 2.25, which ISO/IEC 9834-8 gives to UUIDs."""
    return f"2.25.{uuid.uuid5(uuid.NAMESPACE_OID, repr(('flwr-cardio', *parts))).int}"


def image_uid(origin: str, frame: int, index: int) -> str:
    """Of one derived image. `origin` is its study's fingerprint."""
    return f"{image_root(origin)}.{frame + 1}.{index + 1}"


def image_root(origin: str) -> str:
    return uid_of(origin, "images")


def sealing_uid(segmentation: Dataset) -> str:
    """The instance UID of a segmentation as we write it. After an edit it has another, or this no longer fits."""
    return uid_of(str(segmentation.SeriesInstanceUID), hashlib.sha256(segmentation.PixelData).hexdigest())


def derived_grids(study: Study) -> list[Grid]:
    """Each slice's place in the patient, with the voxel sizes that the study is measured with."""
    affine = spacing_affine(study.spacing) if study.affine is None else without_shear(study.affine, study.axes)
    steps = (LPS_TO_RAS @ affine)[:3].T
    across, down, through = (steps[axis] / np.linalg.norm(steps[axis]) for axis in study.axes)
    depths = np.array(study.spacing.slices)
    offsets = depths.cumsum() - (depths + depths[0]) / 2
    down, across, (rows, columns) = study.spacing.row * down, study.spacing.column * across, study.images.shape[2:]
    return [Grid.of(steps[3] + offset * through, down, across, (rows, columns)) for offset in offsets]
