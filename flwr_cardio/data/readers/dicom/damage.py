"""Telling which stack a damaged file may have belonged to."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from flwr_cardio.data.readers.dicom.elements import parse, reading
from flwr_cardio.data.readers.dicom.stacks import Stack
from flwr_cardio.data.readers.grid import are_parallel
from flwr_cardio.data.tree import File, common_folder, group_by, lineage
from flwr_cardio.errors import DataError


class _Remains(NamedTuple):
    """What can still be read of a header."""

    folder: str
    patient: str = ""
    series: str = ""
    orientation: tuple[float, ...] = ()


class Damage:
    def __init__(self, files: Sequence[File]) -> None:
        remains = list(map(_read_remains, files))
        self._by_series = group_by((own for own in remains if own.series), lambda own: own.series)
        self._under = group_by(((f, own) for own in remains for f in lineage(own.folder)), lambda pair: pair[0])

    def count_in(self, stack: Stack, files: Sequence[File]) -> int:
        """The files of its series, and those among its own files whose headers do not place them elsewhere."""
        series = {image.series.uid for image in stack.images}
        folders = {file.folder for file in files}
        nearby = [own for _, own in self._under.get(common_folder(folders), ()) if own.series not in series]
        doubtful = [own for own in nearby if (len(folders) > 1 or own.folder in folders) and _may_join(own, stack)]
        return len(doubtful) + sum(len(self._by_series.get(uid, ())) for uid in series)


def _may_join(remains: _Remains, stack: Stack) -> bool:
    if remains.patient and remains.patient != stack.images[0].exam.patient:
        return False
    if len(remains.orientation) != 6:
        return True
    return are_parallel(np.cross(remains.orientation[:3], remains.orientation[3:]), stack.directions[2])


def _read_remains(file: File) -> _Remains:
    with suppress(DataError), reading(file):
        elements = parse(file.read())[0]
        # The patient's ID comes before the series, so it is whole if that is there.
        if series := elements.text("SeriesInstanceUID"):
            orientation = elements.numbers("ImageOrientationPatient")
            return _Remains(file.folder, elements.text("PatientID"), series, orientation)
    return _Remains(file.folder)
