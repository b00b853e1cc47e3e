"""The whole heart in one slice: its beat, its shape and its true outlines."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import numpy as np

from flwr_cardio.data.phantom.canvas import Field, Plane, Window, merge
from flwr_cardio.data.phantom.left_heart import LeftHeart, cut_left_heart
from flwr_cardio.data.phantom.patient import PhantomPatient
from flwr_cardio.data.phantom.quirks import Quirks
from flwr_cardio.data.phantom.right_heart import RightHeart, cut_right_heart
from flwr_cardio.data.phantom.scanner import Scanner
from flwr_cardio.data.phantom.streams import Stream
from flwr_cardio.data.study import Masks, Structure

Side = TypeVar("Side", LeftHeart, RightHeart)

ATRIAL_SHARE_OF_FILLING = 0.22
# The RV's corners at the septum are rounded over this distance.
CORNER_MM = 3.0


@dataclass(frozen=True, eq=False)
class Section:
    """The heart in one slice. Depths are (frame, row, column)."""

    plane: Plane
    squeeze: Field
    """(frame, 1, 1): the share of the stroke volume that is out."""
    left: LeftHeart
    right: RightHeart

    @cached_property
    def outline(self) -> Field:
        """Of all the chambers with their walls."""
        ventricles = merge(self.left.epicardium, self.right.cavity + self.right.wall_mm, CORNER_MM)
        depth: Field = np.maximum(ventricles, self.left.root + 1.5)
        return depth

    @cached_property
    def right_cavity(self) -> Field:
        return -merge(-self.right.cavity, self.left.epicardium - 0.3, CORNER_MM)

    def crop(self, window: Window) -> "Section":
        def cropped(side: Side) -> Side:
            return replace(side, **{name: a[:, *window] for name, a in vars(side).items() if a.shape[-1] > 1})

        return Section(self.plane.crop(window), self.squeeze, cropped(self.left), cropped(self.right))

    def masks(self) -> Masks:
        """As in ACDC: papillary muscles and trabeculae count as cavity, and nothing above a valve is outlined."""
        masks = np.zeros(self.left.cavity.shape, np.uint8)
        masks[(self.right_cavity > 0) & self.right.outlined] = Structure.RV
        masks[(self.left.contour > 0) & self.left.outlined] = Structure.MYOCARDIUM
        masks[(self.left.cavity > 0) & self.left.outlined] = Structure.LV
        return masks


def contraction(frames: int, systole: float) -> Field:
    """The share of the stroke volume that is out of the ventricle in each frame, starting at end-diastole."""
    phase = np.arange(frames) / frames
    end_systole = max(round(systole * frames), 1) / frames

    def rise(start: float, end: float) -> Field:
        progress = np.clip((phase - start) / (end - start), 0, 1)
        return np.asarray((1 - np.cos(np.pi * progress)) / 2, np.float32)

    early_filling, atrial_kick = rise(end_systole, end_systole + 0.32), rise(0.82, 1)
    filling = (1 - ATRIAL_SHARE_OF_FILLING) * early_filling + ATRIAL_SHARE_OF_FILLING * atrial_kick
    ejected: Field = rise(0, end_systole) - filling
    return ejected


def cut(patient: PhantomPatient, scanner: Scanner, plane: Plane, squeeze: Field) -> Section:
    """The heart where `plane` crosses it, for each value of `contraction` in `squeeze`."""
    quirks = Quirks(Stream.LEFT_HEART, patient.seed, variety=scanner.variety)
    squeeze = squeeze[:, None, None]
    # The heart swings as it beats, and its apex may swing another way than its base.
    level = plane.from_base_mm / patient.lv_length_mm
    across, down = (quirks.between(-3.5, 3.5) + quirks.between(-3.5, 3.5) * level for _ in range(2))
    plane = Plane(plane.lateral + across * squeeze, plane.inferior + down * squeeze, plane.from_base_mm)
    left = cut_left_heart(patient, plane, squeeze[..., 0], quirks)
    quirks = Quirks(Stream.RIGHT_HEART, patient.seed, variety=scanner.variety)
    return Section(plane, squeeze, left, cut_right_heart(patient, plane, squeeze, left, scanner.pixel_mm, quirks))
