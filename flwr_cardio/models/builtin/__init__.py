"""The built-in segmenter, trained on the phantom alone: one network finds the heart, and another outlines it.

1. **Find the heart.** The region that moves most gives a first centre. The locator then outlines five slices of a
   240 mm square around it, in all eight mirrorings and quarter turns. That gives the heart's centre, its size, the side
   on which the RV lies, and which end of the stack is the base.
2. **Outline it.** The outliner sees each slice as a square of 96 pixels, turned and scaled so that every heart lies the
   same way. Beside the slice it sees the neighbours 10 mm above and below, and the same slice at end-diastole and at
   end-systole. Those tell an atrium from a ventricle, which one slice alone cannot.
3. **Average.** Each frame of a pair is outlined six times, slightly turned, zoomed or mirrored. In a cine of 20 frames
   or more, each frame is outlined once and smoothed with its neighbours in time.
4. **Settle.** A slice belongs to a ventricle wholly or not at all, so no scraps are left at the valves. Only one
   connected heart is kept.

The weights take 2 MB. `make segmenter` trains them again from a seed, which took 55 minutes on one core. It draws 1,200
phantom hearts for the locator and 2,520 for the outliner. The brightness of every tissue, the noise, the blur and the
orientation vary far more widely than they do in real scans, so that the networks learn shapes.
"""

from flwr_cardio.models.builtin.networks import shipped_weights
from flwr_cardio.models.builtin.segmenter import BuiltinSegmenter

__all__ = ["BuiltinSegmenter", "shipped_weights"]
