"""Telling a short-axis cine from other views."""

import re

import numpy as np
from numpy.typing import ArrayLike, NDArray

from flwr_cardio.data.study import View

# The apex points left, forward and down. This is that direction in DICOM's axes (left, posterior, superior).
USUAL_LONG_AXIS = np.array([0.62, -0.56, -0.55])
# Between a plane's normal and that axis. Transverse, sagittal and coronal planes lie at 52 to 57 degrees.
SHORT_AXIS_DEGREES = 40
LONG_AXIS_DEGREES = 63
# Beyond this, the normal does not tell on which side the apex lies.
APEX_DEGREES = 50
RAS_TO_LPS = np.array([-1.0, -1.0, 1.0])
# Long-axis views are taken as one slice, or three.
MIN_SLICES_OF_A_STACK = 4

_SHORT = re.compile(r"(?<![a-z])(sax?|short.?axis)(?![a-z])", re.IGNORECASE)
_LONG_WORDS = (
    r"[hv]la|lax|[lr]vot|long.?axis",
    r"(?<!\d)[234].?(ch|cv|chamber)",
    # Alone, `LA` may be the left atrium or someone's initials.
    r"la(?=_(cine|ed|es|[234].?ch)(?![a-z]))|(?:(?<=_)|^)la$",
)
_LONG = re.compile(rf"(?<![a-z])({'|'.join(_LONG_WORDS)})(?![a-z])", re.IGNORECASE)
_VIEW_WORDS = re.compile(rf"(?:^|[_ -])(?:{_SHORT.pattern}|{_LONG.pattern})(?=[_ -]|$)", re.IGNORECASE)

ASSUMED = "The slices do not lie as a short-axis stack usually does, but were taken for one. Check the pictures."
REFUSALS = {
    "long-axis": "It has only a long-axis cine, and volumes need the short-axis stack. Export that too.",
    "unknown": "Its only cine is one slice with no position, so it is long-axis or of unknown view. Export the "
    "short-axis stack, with its geometry.",
}


def named_view(text: str) -> View | None:
    """The view that a series description or a file name states, if it states just one."""
    short, long = bool(_SHORT.search(text)), bool(_LONG.search(text))
    return None if short == long else "short-axis" if short else "long-axis"


def without_view(name: str) -> str:
    """`001_SA` and `001_la_4ch` both become `001`."""
    return _VIEW_WORDS.sub("", name).strip("_- ")


def is_base_first(affine: NDArray[np.float64] | None, axes: tuple[int, int, int] = (0, 1, 2)) -> bool | None:
    """Whether the slices run towards the apex, by an affine to RAS. One that carries only spacing does not tell."""
    if affine is None:
        return None
    across, down, step = affine[:3, axes].T * RAS_TO_LPS
    normal = np.cross(across, down)
    towards_apex = np.sign(normal @ step) * (normal @ USUAL_LONG_AXIS)
    if abs(towards_apex) <= np.cos(np.radians(APEX_DEGREES)) * np.linalg.norm(normal):
        return None
    return bool(towards_apex > 0)


def judge_view(normal: ArrayLike | None, slices: int, text: str) -> tuple[View, bool]:
    """The view, and whether there is evidence for it beyond the number of slices.

    Geometry comes first, since descriptions are typed freely and de-identification removes them.
    """
    named = named_view(text)
    if normal is None:
        return (named, True) if named else ("short-axis" if slices > 1 else "unknown", False)
    degrees = np.degrees(np.arccos(min(abs(np.dot(normal, USUAL_LONG_AXIS)), 1)))
    if degrees < SHORT_AXIS_DEGREES and (slices >= MIN_SLICES_OF_A_STACK or not named):
        return "short-axis", True
    if named:
        return named, True
    if slices >= MIN_SLICES_OF_A_STACK or (slices > 1 and degrees < LONG_AXIS_DEGREES):
        return "short-axis", False
    return "long-axis", True
