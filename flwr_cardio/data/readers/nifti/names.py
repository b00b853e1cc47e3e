"""What the name of a NIfTI file says, in the conventions of ACDC, M&Ms and UK Biobank."""

import re
from typing import Literal, NamedTuple

from flwr_cardio.data.readers.views import without_view
from flwr_cardio.data.tree import File

Phase = int | Literal["ED", "ES"]
"""A frame counted from 0, end-diastole or end-systole."""

SUFFIX = re.compile(r"\.nii(\.gz)?$", re.IGNORECASE)
# Where a stack has masks under several marks, the first counts: UK Biobank's `seg` is a program's, its `label` is not.
MASK_MARKS = ("gt", "label", "mask", "seg")

_MARK = "|".join(MASK_MARKS)
_MASK = re.compile(rf"^({_MARK})\d?_(?=(?:sax?|la|ed|es)(?:_|$))|(?:^|[_-])({_MARK})(?:s|mentation)?$", re.IGNORECASE)
_FRAME = re.compile(r"(?:^|[_-])frame_?(\d+)$", re.IGNORECASE)
_EXTREME = re.compile(r"(?:^|[_ .-])(?:(ed|(?:end.?)?diastole)|es|(?:end.?)?systole)$", re.IGNORECASE)
_4D = re.compile(r"_4d$", re.IGNORECASE)
_CINE = re.compile(r"(?:^|[_-])cine$", re.IGNORECASE)


class Name(NamedTuple):
    title: str
    """Without a mask's mark, a frame's number and `_4d`: `001_SA_CINE`, or `001_SA_ED`."""
    stack: str
    """What all files of one stack share: `001_SA`."""
    phase: Phase | None
    mask: str
    """One of `MASK_MARKS`, or empty."""

    @property
    def subject(self) -> str:
        """What all views of one person share: `001`."""
        return _CINE.sub("", without_view(self.stack))


def stem(file: File) -> str:
    return SUFFIX.sub("", file.name)


def name_of(file: File) -> Name:
    return parse_name(stem(file))


def parse_name(text: str) -> Name:
    mark = _MASK.search(text)
    text = _MASK.sub("", text)
    frame = _FRAME.search(text)
    title = _4D.sub("", _FRAME.sub("", text))
    phase: Phase | None = int(frame[1]) - 1 if frame else None
    if extreme := _EXTREME.search(title):
        phase = "ED" if extreme[1] else "ES"
    stack = _CINE.sub("", _EXTREME.sub("", title))
    return Name(title, stack, phase, (mark[1] or mark[2]).casefold() if mark else "")


def best_masks(files: list[File]) -> list[File]:
    """Those with the best mark. Beside files that are marked as masks, the others are the images."""
    for mark in MASK_MARKS:
        if marked := [file for file in files if name_of(file).mask == mark]:
            outlined = {name_of(file).phase for file in marked}
            others = [file for file in files if name_of(file).mask and name_of(file).phase not in {None, *outlined}]
            return marked if None in outlined else [*marked, *best_masks(others)]
    return files
