"""Opening and writing NIfTI files."""

import gzip
import hashlib
import io
import math
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from nibabel.filebasedimages import ImageFileError
from nibabel.spatialimages import HeaderDataError
from nibabel.wrapstruct import WrapStructError
from numpy.typing import NDArray

from flwr_cardio.data.readers.nifti.extension import CineFacts, file_order, spacing_affine
from flwr_cardio.data.readers.nifti.geometry import affine_mm as affine_mm
from flwr_cardio.data.readers.nifti.geometry import find_axes, is_oblique, sized_affine, turn, without_shear
from flwr_cardio.data.readers.nifti.names import SUFFIX as SUFFIX
from flwr_cardio.data.readers.views import judge_view, named_view
from flwr_cardio.data.study import Images, Masks, Study, View, check_voxel_count
from flwr_cardio.data.tree import File
from flwr_cardio.errors import DataError
from flwr_cardio.files import write_atomically

WRITER = "flwr-cardio"
IMAGE_ENDING = "_image.nii.gz"
"""Of a study's images among its masks."""
# What the header's `aux_file` holds.
ORIGIN_LENGTH = 23


def count_frames(image: nibabel.Nifti1Image, file: File) -> int:
    # Some converters put time on the fifth axis and leave the fourth at length 1.
    lengths = [length for length in image.shape[3:] if length > 1]
    if len(lengths) > 1 or image.ndim < 3:
        raise DataError(not_a_cine(image, file))
    return math.prod(lengths)


def not_a_cine(image: nibabel.Nifti1Image, file: File) -> str:
    return (
        f"{file.name} has shape {' x '.join(map(str, image.shape))}, so it is not a cine. Give the 4D image of a "
        "heartbeat, or two volumes named like NAME_ED.nii.gz and NAME_ES.nii.gz."
    )


def holds_masks(image: nibabel.Nifti1Image) -> bool:
    return bool(image.header.get_intent()[0] == "label")


def view_of(image: nibabel.Nifti1Image, name: str) -> View:
    """Many affines carry the spacing alone. Only an oblique one says how the slices lie."""
    if facts := CineFacts.stated_in(image):
        return facts.view
    column, row, depth = find_axes(image)
    normal = np.cross(image.affine[:3, column], image.affine[:3, row]) * (-1, -1, 1)
    if np.count_nonzero(normal.round(3)) < 2:
        return named_view(name) or "short-axis"
    return judge_view(normal / np.linalg.norm(normal), image.shape[depth], name)[0]


def read_on_grid(file: File, study: Study) -> NDArray[np.float32]:
    """(frame, slice, row, column) on the study's grid, however the tool that saved it ordered and flipped its axes."""
    image = open_volume(file)
    values = read_frames_last(image, file)
    column, row, depth = study.axes
    shape = tuple(np.take(study.images.shape[:0:-1], np.argsort(study.axes)))
    affine = sized_affine(image)
    targets = [] if study.affine is None else [study.affine, without_shear(study.affine, study.axes)]
    for target in targets:
        if (turned := turn(values, affine, target, shape)) is not None:
            return turned.transpose(3, depth, row, column)
    if values.shape[:3] != shape or (targets and is_oblique(affine) and is_oblique(targets[0])):
        raise DataError(f"{file.name} does not lie on the cine's grid. Save it with the cine's size and position.")
    return values.transpose(3, depth, row, column)


def write_masks(path: Path, masks: Masks, study: Study, origin: str = "") -> None:
    """Save (frame, slice, row, column) masks on the study's own grid, in its source's axis order.

    `origin` is a digest of the study, by which `is_untouched` knows whose masks these are.
    """
    _write_on_grid(path, masks, "label", study, origin)


def write_images(path: Path, study: Study, origin: str) -> None:
    """Save the images as they were outlined, on the very grid of their masks, for an editor that reads NIfTI."""
    fits = np.array_equal(whole := study.images.clip(-(2**15), 2**15 - 1).astype(np.int16), study.images)
    _write_on_grid(path, whole if fits else study.images, "none", study, origin)


def _write_on_grid(path: Path, values: NDArray[Any], intent: str, study: Study, origin: str) -> None:
    affine = spacing_affine(study.spacing) if study.affine is None else without_shear(study.affine, study.axes)
    image = nibabel.Nifti1Image(values.transpose(file_order(study.axes)), affine)
    image.header.set_intent(intent, name=WRITER)
    image.header["descrip"] = _seal(image)
    image.header["aux_file"] = origin[:ORIGIN_LENGTH]
    _write(path, image)


def write_cine(path: Path, images: Images, facts: CineFacts) -> None:
    """Save a cine so that `NiftiSource` reads exactly the same study back."""
    image = nibabel.Nifti1Image(images.transpose(file_order(facts.axes)), facts.file_affine)
    image.header.extensions.append(facts.as_extension())
    _write(path, image)


def _write(path: Path, image: nibabel.Nifti1Image) -> None:
    image.header.set_xyzt_units("mm")
    image.header.set_qform(image.affine, code="aligned")
    write_atomically(path, gzip.compress(image.to_bytes(), compresslevel=1, mtime=0))


def is_untouched(file: File, origin: str | None = None) -> bool:
    """Whether the file is as `segment` wrote it. Editors keep a header, so the voxels are checked against it."""
    try:
        image = open_volume(file)
        if origin is not None and image.header["aux_file"] != origin[:ORIGIN_LENGTH].encode():
            return False
        with reading(file):
            return bool(image.header.get_intent()[2] == WRITER and image.header["descrip"] == _seal(image))
    except DataError:
        return False


def was_written_for_another(file: File, origin: str) -> bool:
    """Whether `write_masks` noted another origin. An editor may have removed the note."""
    header = open_volume(file).header
    return header.get_intent()[2] == WRITER and header["aux_file"].item() not in (b"", origin[:ORIGIN_LENGTH].encode())


def _seal(image: nibabel.Nifti1Image) -> bytes:
    return hashlib.sha256(np.asarray(image.dataobj).tobytes(order="F")).hexdigest().encode()


@contextmanager
def reading(file: File) -> Iterator[None]:
    try:
        yield
    except (
        ImageFileError,
        HeaderDataError,
        WrapStructError,
        OSError,
        EOFError,
        ValueError,
        TypeError,
        zlib.error,
    ) as error:
        raise DataError(f"{file.name} is damaged or is not NIfTI ({error}). Copy or export it again.") from error


def open_volume(file: File) -> nibabel.Nifti1Image:
    with reading(file):
        if file.members:
            packed = file.name.casefold().endswith(".gz")
            content = io.BytesIO(file.read())
            image: object = nibabel.Nifti1Image.from_stream(gzip.GzipFile(fileobj=content) if packed else content)
        else:
            image = nibabel.load(file.path)
    if not isinstance(image, nibabel.Nifti1Image):
        raise DataError(f"{file.name} is not a NIfTI image. Export it again.")
    check_voxel_count(math.prod(image.shape))
    if image.get_data_dtype().kind not in "iuf" or min(image.shape) < 1 or not np.isfinite(image.affine).all():
        raise DataError(f"{file.name} is empty, complex or in colour, or its position is damaged. Export it again.")
    return image


def read_voxels(image: nibabel.Nifti1Image, file: File) -> NDArray[np.float32]:
    with reading(file):
        return np.asarray(image.dataobj, dtype=np.float32)


def read_frames_last(image: nibabel.Nifti1Image, file: File) -> NDArray[np.float32]:
    """Always four axes: the file's three of space, and time."""
    return read_voxels(image, file).reshape(*(*image.shape, 1, 1)[:3], -1)
