"""Making sure that a spacing which the user gives is never ignored."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from flwr_cardio.data.readers import nifti
from flwr_cardio.data.readers.contours import without_contours
from flwr_cardio.data.readers.dicom.source import DicomSource
from flwr_cardio.data.readers.nifti.extension import CineFacts
from flwr_cardio.data.readers.nifti.geometry import SAME_SIZE, Geometry, in_mm
from flwr_cardio.data.readers.nifti.slices import SlicesSource
from flwr_cardio.data.readers.nifti.sources import NiftiSource
from flwr_cardio.data.readers.options import VoxelSize
from flwr_cardio.data.study import Case, Source, Spacing
from flwr_cardio.errors import DataError, SettingsError, listing


def check_spacing(cases: Sequence[Case], given: VoxelSize) -> list[str]:
    """Warnings for a mixed folder, in which only some studies need it. If none does, it must agree with them."""
    stated = {case.id: _stated(without_contours(case.source), given) for case in cases}
    others = [
        f"{name} ({in_mm(size)})" for name, size in stated.items() if size and not np.allclose(size, given, SAME_SIZE)
    ]
    if others and all(stated.values()):
        raise SettingsError(
            f"The spacing was given as {in_mm(given)}, but every study states its own: {listing(others)}. Leave out "
            "`--spacing` or `data.spacing`; if the files are wrong, correct their headers."
        )
    return [f"These studies state another spacing than the one given, and keep it: {listing(others)}."] * bool(others)


def _stated(source: Source, given: VoxelSize) -> VoxelSize | None:
    """None for a study that takes the given size."""
    if isinstance(source, DicomSource):
        return _voxel(source.spacing)
    if isinstance(source, NiftiSource | SlicesSource):
        with suppress(DataError):
            image = nifti.open_volume(source.files[0])
            if facts := CineFacts.stated_in(image):
                return _voxel(facts.spacing)
            geometry = Geometry.of(image, "", given)
            return None if geometry.from_user else geometry.size
    return None


def _voxel(spacing: Spacing) -> VoxelSize:
    return spacing.row, spacing.column, float(np.median(spacing.slices))
