"""One patient in one scanner, rendered on demand."""

import hashlib
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from importlib import resources

import numpy as np

from flwr_cardio.data.phantom.artefacts import add_artefacts
from flwr_cardio.data.phantom.canvas import Field, Plane
from flwr_cardio.data.phantom.chest import draw_chest
from flwr_cardio.data.phantom.heart import contraction, cut
from flwr_cardio.data.phantom.patient import PhantomPatient
from flwr_cardio.data.phantom.quirks import Quirks
from flwr_cardio.data.phantom.scanner import Scanner
from flwr_cardio.data.phantom.streams import Stream
from flwr_cardio.data.phantom.tissues import add_heart
from flwr_cardio.data.study import Images, Masks, Spacing, Study

# The operator centres the whole heart, so the LV lies to one side.
LV_OFFSET_MM = 15.0
MOST_OFF_CENTRE_MM = 12.0
ROTATION_DEGREES = (-45.0, 75.0)
# Where the first slice lies: above the mitral valve, so that the stack is whole.
FIRST_SLICE_MM = (-14.0, 2.0)


@dataclass(frozen=True)
class PhantomSource:
    """Slices run from the atria to beyond the apex."""

    patient: PhantomPatient
    scanner: Scanner

    def fingerprint(self) -> str:
        return hashlib.sha256(_code_digest() + repr(self).encode()).hexdigest()

    def read(self) -> Study:
        """The cine, with reference masks at end-diastole and end-systole."""
        squeeze = self._squeeze()
        images, masks = self.render(squeeze)
        annotated = {int(frame): masks[frame] for frame in (squeeze.argmin(), squeeze.argmax())}
        return Study(images, self.spacing, annotated)

    def true_masks(self) -> Masks:
        """Masks of every frame, (frame, slice, row, column)."""
        sections = (cut(self.patient, self.scanner, plane, self._squeeze()) for plane in self._planes())
        return np.stack([section.masks() for section in sections], axis=1)

    @property
    def spacing(self) -> Spacing:
        return Spacing(self.scanner.pixel_mm, self.scanner.pixel_mm, (self.scanner.slice_mm,) * self.scanner.slices)

    def render(self, squeeze: Field) -> tuple[Images, Masks]:
        """A frame and its masks for each share of the stroke volume in `squeeze`."""
        patient, scanner = self.patient, self.scanner
        noise_rng = Stream.NOISE.generator(patient.seed, scanner.seed)
        images, masks = [], []
        for plane in self._planes():
            heart = cut(patient, scanner, plane, squeeze)
            frames = draw_chest(heart, plane, scanner, self._quirks(Stream.CHEST))
            add_heart(frames, heart, patient, scanner, self._quirks(Stream.TISSUES))
            add_artefacts(frames, plane, heart.squeeze, self._quirks(Stream.ARTEFACTS))
            images.append(scanner.acquire(frames, noise_rng))
            masks.append(heart.masks())
        return np.stack(images, axis=1, dtype=np.float32), np.stack(masks, axis=1)

    def _squeeze(self) -> Field:
        return np.roll(contraction(self.scanner.frames, self.patient.systole), self.scanner.end_diastole)

    def _quirks(self, stream: Stream) -> Quirks:
        return Quirks(stream, self.patient.seed, variety=self.scanner.variety)

    def _planes(self) -> Iterator[Plane]:
        """Lay the patient in the scanner. Each slice takes a breath-hold of its own, and no two are equally deep."""
        quirks, breaths = self._quirks(Stream.POSITIONING), Stream.BREATHING.generator(self.patient.seed)
        right, down = self.scanner.pixel_centres()
        lateral, inferior = Plane(right, down, 0).facing(quirks.between(*ROTATION_DEGREES))
        off_centre = [quirks.between(-MOST_OFF_CENTRE_MM, MOST_OFF_CENTRE_MM) for _ in range(2)]
        lean = [quirks.between(-0.13, 0.13) for _ in range(2)]
        first_mm = quirks.between(*FIRST_SLICE_MM) - quirks.rarely(0.3, 15)
        breath_mm = quirks.between(0.2, 1.6) + quirks.rarely(0.2, 3)
        for index in range(self.scanner.slices):
            across, down_mm, through = breaths.normal(0, breath_mm, 3).tolist()
            from_base_mm = first_mm + index * self.scanner.slice_mm + 0.4 * through
            plane = Plane(
                lateral - (LV_OFFSET_MM + off_centre[0] + lean[0] * (from_base_mm - 40) + across),
                inferior - (off_centre[1] + lean[1] * (from_base_mm - 40) + down_mm),
                from_base_mm,
            )
            yield _warp(plane, Quirks(Stream.POSITIONING, self.patient.seed, 1, variety=self.scanner.variety))


def _warp(plane: Plane, quirks: Quirks) -> Plane:
    """Bend the anatomy so that nothing is a perfect circle. Two shears do it, since they preserve areas."""

    def shear(across: Field) -> Field:
        phase = math.radians(quirks.direction()) + quirks.between(-0.05, 0.05) * plane.from_base_mm
        return np.asarray(quirks.between(0, 1.8) * np.sin(across * quirks.between(0.05, 0.13) + phase))

    lateral = plane.lateral + shear(plane.inferior)
    return Plane(lateral, plane.inferior + shear(lateral), plane.from_base_mm)


@cache
def _code_digest() -> bytes:
    """Covers NumPy's version too, since its random streams may change with it."""
    modules = (file for file in resources.files(__package__).iterdir() if file.name.endswith(".py"))
    code = b"".join(module.read_bytes() for module in sorted(modules, key=lambda module: module.name))
    return hashlib.sha256(code + np.__version__.encode()).digest()
