"""From the file of a head to a copy without its face."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from nibabel.arrayproxy import ArrayProxy

from flwr_cardio.anonymisation.faces.atlas import NOT_A_HEAD, Fit, Volume, find_brain
from flwr_cardio.anonymisation.faces.face import Similarity, compare, find_face
from flwr_cardio.data.readers import nifti
from flwr_cardio.data.tree import File
from flwr_cardio.errors import DataError
from flwr_cardio.progress import log

TEXT_FIELDS = ("descrip", "aux_file", "intent_name", "db_name", "data_type", "unused_str")


@dataclass(frozen=True)
class Defaced:
    voxels_changed: int
    fit: float
    similarity: Similarity


@dataclass(frozen=True)
class DefacedHead:
    nifti: bytes
    """The copy, uncompressed."""
    summary: Defaced
    before: Volume
    after: Volume
    fit: Fit


def remove_face(path: Path) -> DefacedHead:
    image = nifti.open_volume(file := File(path.as_posix()))
    if len(image.shape) < 3 or np.linalg.matrix_rank(image.affine) < 4:
        raise DataError(f"{path.name} is not a volume. {NOT_A_HEAD}")
    assert isinstance(image.dataobj, ArrayProxy)
    slope, intercept = image.dataobj.slope, image.dataobj.inter
    with nifti.reading(file):
        stored = np.array(image.dataobj.get_unscaled())

    def volume() -> Volume:
        """Of a series, the mean."""
        mean = stored.mean(axis=tuple(range(3, stored.ndim)), dtype=np.float32)
        return Volume(
            np.nan_to_num(mean * np.float32(slope) + np.float32(intercept), posinf=0, neginf=0), nifti.affine_mm(image)
        )

    log.info("Finding the brain")
    before = volume()
    fit = find_brain(before)
    stored[find_face(before, fit)] = (np.min if slope > 0 else np.max)(stored[np.isfinite(stored)])
    after = volume()
    result = Defaced(int((before.voxels != after.voxels).sum()), fit.quality, compare(before.voxels, after.voxels))

    copy = type(image)(stored, None, image.header)
    copy.header.set_slope_inter(slope, intercept)
    copy.header.extensions.clear()
    for name in set(TEXT_FIELDS) & set(copy.header.keys()):
        copy.header[name] = b""
    return DefacedHead(copy.to_bytes(), result, before, after, fit)
