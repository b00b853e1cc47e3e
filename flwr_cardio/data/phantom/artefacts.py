"""What goes wrong in a balanced steady-state cine: dark bands, and ghosts of fast blood.

The numbers inside the function are a drawing: lengths in mm, angles in degrees, and signals relative to blood's.
"""

import numpy as np

from flwr_cardio.data.phantom.canvas import Field, Plane, ramp
from flwr_cardio.data.phantom.quirks import Quirks


def add_artefacts(frames: Field, plane: Plane, squeeze: Field, quirks: Quirks) -> None:
    """`squeeze` is (frame, 1, 1)."""
    frames *= np.exp(quirks.between(0, 0.2) * quirks.texture(plane, 28))
    # A coil on the chest makes the RV much brighter than the lateral wall.
    towards_chest, _ = plane.facing(quirks.between(160, 270))
    frames *= np.exp(quirks.rarely(0.3, 0.014) * np.clip(towards_chest, -60, 70))

    # The signal vanishes where the field is far off resonance, which is seldom across the heart itself.
    darkness, field = quirks.rarely(0.3), quirks.texture(plane, 30)
    frames *= 1 - darkness * ramp(np.abs(field - 1.3), 0.2, 0)

    # Blood that is ejected past the base flares up, and is smeared along the direction of phase encoding.
    strength = quirks.rarely(0.55, 1.5) * float(ramp(plane.from_base_mm, quirks.between(10, 55), 0))
    outflow = plane.oval(quirks.between(200, 270), quirks.between(20, 55), quirks.between(8, 20))
    _, across = plane.facing(quirks.direction())
    band = ramp(np.abs(across - across.flat[outflow.argmax()]), quirks.between(15, 35), 5)
    time_mm = 40 * np.arange(len(frames), dtype=np.float32)[:, None, None]
    ghosts = quirks.texture(plane, quirks.between(1.2, 2.4), drift_mm=time_mm)
    flare = quirks.between(-0.4, 1.2) * ramp(outflow, -8, 6) * (1 + 0.3 * ghosts)
    frames += strength * (0.15 + 0.85 * squeeze) * (quirks.between(0, 0.25) * band * ghosts + flare * np.abs(frames))
