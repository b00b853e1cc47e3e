"""The built-in segmenter, trained on the phantom alone: one network finds the heart, and another outlines it."""

from flwr_cardio.models.builtin.networks import shipped_weights
from flwr_cardio.models.builtin.segmenter import BuiltinSegmenter

__all__ = ["BuiltinSegmenter", "shipped_weights"]
