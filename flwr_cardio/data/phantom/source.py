"""One patient in one scanner, rendered on demand."""

import hashlib
import math
from dataclasses import dataclass
from functools import cache
from importlib import resources

import numpy as np

from flwr_cardio.data.phantom.canvas import Field, Plane, texture, window_around
from flwr_cardio.data.phantom.heart import Build, Section, contraction, cut
from flwr_cardio.data.phantom.patient import PhantomPatient
from flwr_cardio.data.phantom.scanner import Scanner
from flwr_cardio.data.phantom.streams import Stream
from flwr_cardio.data.phantom.tissues import BLUR_MARGIN_MM, Chest, Textures, add_aorta, add_heart, draw_chest
from flwr_cardio.data.study import Masks, Spacing, Study

# The operator centres the whole heart, so the LV lies to one side.
LV_OFFSET_MM = 15.0
MOST_OFF_CENTRE_MM = 8.0
ROTATION_DEGREES = (-15.0, 45.0)
BREATH_SHIFT_MM = 1.3
COARSE_GRAIN_MM = 9.0
FINE_GRAIN_MM = 1.8


@dataclass(frozen=True)
class PhantomSource:
    """Slices run from base to apex."""

    patient: PhantomPatient
    scanner: Scanner

    def fingerprint(self) -> str:
        return hashlib.sha256(_code_digest() + repr(self).encode()).hexdigest()

    def read(self) -> Study:
        """The cine, with reference masks at end-diastole and end-systole."""
        patient, scanner = self.patient, self.scanner
        build, planes = self._position()
        squeeze = self._squeeze()
        annotated = [int(squeeze.argmin()), int(squeeze.argmax())]
        texture_rng = Stream.TEXTURE.generator(patient.seed)
        noise_rng = Stream.NOISE.generator(patient.seed, scanner.seed)
        shape = (scanner.slices, scanner.rows, scanner.columns)
        coarse = texture(texture_rng, shape, COARSE_GRAIN_MM / scanner.pixel_mm)
        fine = texture(texture_rng, shape, FINE_GRAIN_MM / scanner.pixel_mm)

        extremes = [self._cut(build, plane, squeeze[annotated]) for plane in planes]
        chest = Chest.around(extremes[0], planes[0])
        images = np.empty((scanner.frames, *shape), np.float32)
        for index, (plane, extreme) in enumerate(zip(planes, extremes, strict=True)):
            still = draw_chest(chest, plane, Textures(coarse[index], fine[index]), scanner)
            frames = np.tile(still, (scanner.frames, 1, 1))
            add_aorta(frames, chest, plane, squeeze, scanner)
            # The heart is drawn only where it ever reaches, which halves the work.
            window = window_around(extreme.outline.max(axis=0) > -1.5 * patient.fat_mm - BLUR_MARGIN_MM)
            heart = self._cut(build, plane.crop(window), squeeze)
            patch = frames[:, *window].copy()
            add_heart(patch, heart, patient.fat_mm, Textures(coarse[index][window], fine[index][window]), scanner)
            frames[:, *window] = patch
            images[:, index] = scanner.acquire(frames, noise_rng)

        masks = np.stack([extreme.masks() for extreme in extremes], axis=1)
        spacing = Spacing(scanner.pixel_mm, scanner.pixel_mm, (scanner.slice_mm,) * scanner.slices)
        return Study(images, spacing, dict(zip(annotated, masks, strict=True)))

    def true_masks(self) -> Masks:
        """Masks of every frame, (frame, slice, row, column)."""
        build, planes = self._position()
        return np.stack([self._cut(build, plane, self._squeeze()).masks() for plane in planes], axis=1)

    def _squeeze(self) -> Field:
        return np.roll(contraction(self.scanner.frames, self.patient.systole), self.scanner.end_diastole)

    def _cut(self, build: Build, plane: Plane, squeeze: Field) -> Section:
        return cut(self.patient, build, plane, squeeze, self.scanner.pixel_mm)

    def _position(self) -> tuple[Build, list[Plane]]:
        """Lay the patient in the scanner. Each slice takes a breath-hold of its own, and no two are equally deep."""
        rng = Stream.POSITIONING.generator(self.patient.seed)
        build = Build.draw(rng)
        rotation = math.radians(rng.uniform(*ROTATION_DEGREES))
        cos, sin = math.cos(rotation), math.sin(rotation)
        centre = rng.uniform(-MOST_OFF_CENTRE_MM, MOST_OFF_CENTRE_MM, 2) + np.array([LV_OFFSET_MM, 0])
        axes = rng.normal(centre, BREATH_SHIFT_MM, (self.scanner.slices, 2)).astype(np.float32)
        right, down = self.scanner.pixel_centres()
        lateral, inferior = right * cos + down * sin, down * cos - right * sin
        return build, [
            Plane(lateral - axis[0], inferior - axis[1], (index + 0.5) * self.scanner.slice_mm).warp(rng)
            for index, axis in enumerate(axes)
        ]


@cache
def _code_digest() -> bytes:
    """Covers NumPy's version too, since its random streams may change with it."""
    modules = (file for file in resources.files(__package__).iterdir() if file.name.endswith(".py"))
    code = b"".join(module.read_bytes() for module in sorted(modules, key=lambda module: module.name))
    return hashlib.sha256(code + np.__version__.encode()).digest()
