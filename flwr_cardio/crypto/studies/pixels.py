"""Float32 pixels as the integers that Paillier takes, without loss."""

from typing import Annotated, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from flwr_cardio.crypto.sum.fixed_point import Integers
from flwr_cardio.crypto.wire import WireModel

Pixels = NDArray[np.float32]

HEADROOM = 8
MAX_HEADROOM = 32
SIGNIFICAND_BITS = 24
PATTERN_BITS = 32
# What a float64 holds exactly.
MAX_PIXEL_BITS = 53


class PixelCoding(WireModel):
    """A pixel is an integer times 2^`exponent`. Integers lie from `lowest` to below `lowest` + 2^`pixel_bits`."""

    exponent: Annotated[int, Field(ge=-149, le=0)] | None
    """None where no such integers are short enough. They are then the floats' bit patterns, which cannot be added."""
    lowest: Annotated[int, Field(gt=-(2**MAX_PIXEL_BITS), le=0)]
    pixel_bits: Annotated[int, Field(ge=1, le=MAX_PIXEL_BITS)]
    headroom: Annotated[int, Field(ge=0, le=MAX_HEADROOM)]
    """The least number of spare bits in a slot, into which results grow."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.exponent is None and self.headroom:
            raise ValueError("Bit patterns have no headroom.")
        return self

    @classmethod
    def fit(cls, pixels: Pixels, headroom: int = HEADROOM) -> Self:
        """The fewest bits that hold every pixel: whole numbers take those of their range, whatever their type was."""
        exponent = min([0, *(_finest_step(frame) for frame in pixels if frame.any())])
        lowest, highest = (
            int(np.ldexp(float(end), -exponent)) for end in (pixels.min(initial=0), pixels.max(initial=0))
        )
        bits = max((highest - lowest).bit_length(), 1)
        if bits > (MAX_PIXEL_BITS if headroom else PATTERN_BITS):
            return cls(exponent=None, lowest=0, pixel_bits=PATTERN_BITS, headroom=0)
        return cls(exponent=exponent, lowest=lowest, pixel_bits=bits, headroom=headroom)

    @property
    def slot_bits(self) -> int:
        """A whole number of pixels wide, unless that wastes more than the headroom again."""
        needed = self.pixel_bits + self.headroom
        rounded = needed + -needed % self.pixel_bits
        return rounded if rounded - needed <= self.headroom else needed

    def encode(self, pixels: Pixels) -> Integers:
        if self.exponent is None:
            return pixels.view(np.uint32).astype(np.int64)
        return np.ldexp(pixels.astype(np.float64), -self.exponent).astype(np.int64)

    def decode(self, integers: Integers) -> Pixels:
        if self.exponent is None:
            return integers.astype(np.uint32).view(np.float32)
        return np.ldexp(integers.astype(np.float64), self.exponent).astype(np.float32)


def _finest_step(pixels: Pixels) -> int:
    """The largest e for which every pixel is a multiple of 2^e."""
    fractions, exponents = np.frexp(pixels[pixels != 0])
    significands = np.ldexp(fractions, SIGNIFICAND_BITS).astype(np.int32)
    trailing_zeros = np.bitwise_count((significands & -significands) - 1)
    return int((exponents - SIGNIFICAND_BITS + trailing_zeros).min())
