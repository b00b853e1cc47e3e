"""Segmenters by name."""

from flwr_cardio.extensions import look_up
from flwr_cardio.imaging.segmenters import AdaptiveKMeans, OwnContours, Segmenter
from flwr_cardio.models.builtin import BuiltinSegmenter
from flwr_cardio.models.first_unet import UnetSegmenter
from flwr_cardio.models.weights import Weights
from flwr_cardio.settings import ImagingSettings

DEFAULT = "builtin"
FIRST_UNET = "unet-0.1"
"""The network of version 0.1.0, which only its models have."""
NETWORKS = ("builtin", "unet", FIRST_UNET)
"""A model folder holds their weights."""
TITLES = {
    "builtin": "built-in",
    "kmeans": "adaptive k-means",
    "unet": "built-in, fine-tuned",
    "contours": "the hospital's own",
}


def build_segmenter(name: str, imaging: ImagingSettings, weights: Weights | None = None) -> Segmenter:
    """Without `weights`, the built-in segmenter has those that this version ships."""
    if name == FIRST_UNET and weights:
        return UnetSegmenter(weights)
    if name in ("builtin", "unet"):
        return BuiltinSegmenter(weights)
    if name == "kmeans":
        return AdaptiveKMeans(imaging.equalise)
    # Of our own only `contours` is left. The others are listed for the message about an unknown name.
    return look_up("segmenter", name, dict.fromkeys(TITLES, OwnContours))()


def segmenter_title(name: str) -> str:
    return "U-Net of version 0.1.0" if name == FIRST_UNET else TITLES.get(name, name)
