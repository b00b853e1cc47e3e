"""How a hospital acquires its images. Nothing here depends on the patient."""

from dataclasses import dataclass

import numpy as np

from flwr_cardio.data.phantom.canvas import Field
from flwr_cardio.data.phantom.streams import Stream, draw_seed

STACK_MM = 112.0
HOSPITAL_VARIETY = 0.5
COIL_REACH_MM = 100.0


@dataclass(frozen=True)
class Scanner:
    """A bright-blood cine protocol. Signals are relative to blood's."""

    pixel_mm: float
    rows: int
    columns: int
    slice_mm: float
    slices: int
    frames: int
    end_diastole: int
    """The frame in which the ventricles are fullest, which depends on when the scanner triggers."""
    muscle_signal: float
    fat_signal: float
    """Negative where fat is out of phase with water, which draws a dark line wherever the two meet."""
    noise: float
    """Standard deviation in each of the real and imaginary channels."""
    blur_mm: float
    """Standard deviation of the point spread."""
    shading: float
    """The change in the logarithm of the coil's gain over `COIL_REACH_MM`."""
    coil_radians: float
    """The direction in the image in which the gain rises."""
    blood_level: float
    """The stored value of blood at the centre of the image."""
    seed: int
    variety: float = HOSPITAL_VARIETY
    """From 0 to 1: how much anatomy, contrast and artefacts differ from one patient to the next."""

    def pixel_centres(self) -> tuple[Field, Field]:
        """Rightward and downward offsets in mm from the centre of the image, each (row, column)."""
        down, right = np.indices((self.rows, self.columns), dtype=np.float32)
        return (right - (self.columns - 1) / 2) * self.pixel_mm, (down - (self.rows - 1) / 2) * self.pixel_mm

    def acquire(self, signal: Field, rng: np.random.Generator) -> Field:
        """Stored values for a true signal, (..., row, column): shaded, with Rician noise, and whole."""
        right, down = self.pixel_centres()
        towards_coil = right * float(np.cos(self.coil_radians)) + down * float(np.sin(self.coil_radians))
        gain = self.blood_level * np.exp(self.shading / COIL_REACH_MM * towards_coil)
        noise = rng.standard_normal(signal.shape, dtype=np.float32)
        noise *= self.noise * self.blood_level
        real = signal * gain + noise
        # Drawing is the dearest step, so the imaginary channel reuses the draws of pixels far away.
        imaginary = np.roll(noise, noise.size // 2 + self.columns // 3)
        stored: Field = np.rint(np.sqrt(real * real + imaginary * imaginary))
        return stored


def draw_scanner(seed: int, hospital: int) -> Scanner:
    rng = Stream.SCANNER.generator(seed, hospital)
    columns = int(rng.integers(94, 111))
    pixel_mm = round(rng.uniform(176, 210) / columns, 2)
    slice_mm = float(rng.choice([10, 11, 12]))
    return Scanner(
        pixel_mm=pixel_mm,
        rows=columns - int(rng.integers(0, 5)),
        columns=columns,
        slice_mm=slice_mm,
        slices=round(STACK_MM / slice_mm),
        frames=int(rng.integers(10, 13)),
        end_diastole=int(rng.choice([0, 0, 1])),
        muscle_signal=rng.uniform(0.2, 0.34),
        fat_signal=rng.uniform(0.85, 1.25),
        noise=rng.uniform(0.018, 0.045),
        blur_mm=pixel_mm * rng.uniform(0.45, 0.7),
        shading=rng.uniform(0.1, 0.4),
        coil_radians=rng.uniform(0.75, 1.5) * np.pi,
        blood_level=round(2 ** rng.uniform(7.2, 11)),
        seed=draw_seed(rng),
    )


def draw_any_scanner(seed: int, index: int, *, pixel_mm: float, field_mm: float) -> Scanner:
    """A scanner of three frames with any contrast, and pixels of about `pixel_mm`. It serves to train a segmenter."""
    rng = Stream.SCANNER.generator(seed, index, 1)
    pixel_mm *= rng.uniform(0.8, 1.32)
    side = round(field_mm / pixel_mm)
    slice_mm = rng.uniform(7, 12) if rng.random() < 0.93 else rng.uniform(12, 18)
    return Scanner(
        pixel_mm=pixel_mm,
        rows=side,
        columns=side,
        slice_mm=slice_mm,
        slices=round(STACK_MM / slice_mm),
        frames=3,
        end_diastole=0,
        muscle_signal=rng.uniform(0.1, 0.48),
        fat_signal=rng.uniform(0.5, 1.6) * (-1 if rng.random() < 0.6 else 1),
        noise=0.005 + 0.06 * rng.random() ** 2,
        blur_mm=pixel_mm * rng.uniform(0.25, 0.7),
        shading=rng.uniform(0, 0.9),
        coil_radians=rng.uniform(0, 2 * np.pi),
        blood_level=500,
        seed=draw_seed(rng),
        variety=1,
    )
