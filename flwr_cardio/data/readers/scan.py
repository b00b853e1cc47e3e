"""Sorting files by what they hold, whatever their names."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from flwr_cardio.data.readers import nifti
from flwr_cardio.data.readers.dicom.elements import is_dicom
from flwr_cardio.data.readers.dicom.header import SHARED_PARTS, Image, NotACineError, SegmentationError, read_images
from flwr_cardio.data.study import Skipped
from flwr_cardio.data.tree import File
from flwr_cardio.errors import DataError
from flwr_cardio.parallel import map_in_batches

FILES_PER_BATCH = 500
PICTURE_SIGNATURES = (b"\x89PNG", b"\xff\xd8\xff")
_IMAGE_NAME = re.compile(r"\.(dcm|ima|dicom|png|jpe?g)$", re.IGNORECASE)


@dataclass
class Contents:
    images: list[Image] = field(default_factory=list)
    segmentations: list[File] = field(default_factory=list)
    volumes: list[File] = field(default_factory=list)
    pictures: list[File] = field(default_factory=list)
    others: list[File] = field(default_factory=list)
    set_aside: list[Skipped] = field(default_factory=list)
    damaged: list[Skipped] = field(default_factory=list)
    damaged_images: list[File] = field(default_factory=list)
    """The files of `damaged`."""


def scan(files: Sequence[File]) -> Contents:
    """Reads DICOM headers and digests their pixel data, but decodes nothing."""
    contents = Contents()
    for batch in map_in_batches(_scan_batch, files, FILES_PER_BATCH, "Finding studies"):
        for name, items in vars(batch).items():
            getattr(contents, name).extend(items)
    return contents


def _scan_batch(files: Sequence[File]) -> Contents:
    contents = Contents()
    shared: dict[Any, Any] = {}
    for file in files:
        try:
            if nifti.SUFFIX.search(file.name):
                contents.volumes.append(file)
            elif is_dicom(content := file.read_if(is_dicom)):
                for image in read_images(file, content):
                    parts = (shared.setdefault(part, part) for part in image[:SHARED_PARTS])
                    contents.images.append(Image._make((*parts, *image[SHARED_PARTS:])))
            elif content.startswith(PICTURE_SIGNATURES):
                contents.pictures.append(file)
            elif _IMAGE_NAME.search(file.name):
                raise DataError(f"{file.name} is empty or damaged. Copy or export it again.")
            else:
                contents.others.append(file)
        except SegmentationError:
            contents.segmentations.append(file)
        except NotACineError as error:
            contents.set_aside.append(Skipped(str(file), str(error)))
        except DataError as error:
            contents.damaged.append(Skipped(str(file), str(error)))
            contents.damaged_images.append(file)
    return contents
