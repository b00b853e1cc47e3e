"""An MF-LSTM and a distribution check that have seen only the phantom, and so cost no patient's privacy.

The network gives a heart's traits: how much it resembles each of the phantom's conditions, and its main measures. A
linear head on the traits can be folded into the last layer, so a trained model is an MF-LSTM like any other.
"""

from functools import cache
from pathlib import Path
from typing import Any

import safetensors.numpy
from numpy.typing import NDArray

from flwr_cardio.settings import ImagingSettings, LstmSettings, Settings

FOLDER = Path(__file__).parent
REPRESENTATION = "representation.safetensors"
FLOW = "flow.safetensors"
SAMPLE = "sample.safetensors"
"""The `traits`, `conditions` and `hearts` (an index) of studies that the network was not trained on."""

SIZES = LstmSettings(segments=4, hidden=32, layers=1)
PHASES = ImagingSettings(phases=20).phases

CONDITIONS = {
    "DCM": ("dilated", "dilated cardiomyopathy"),
    "HCM": ("hypertrophic", "hypertrophic cardiomyopathy"),
    "MINF": ("infarct", "infarction", "myocardial infarction"),
    "NOR": ("normal", "healthy"),
    "RV": ("arv", "abnormal rv", "abnormal right ventricle"),
}
"""Each with its other names. Its trait is its probability, less the even share of a fifth."""
MEASURED_TRAITS = (
    ("LV volume index", 0),
    ("RV volume index", 0),
    ("myocardial mass index", 0),
    ("thickest wall", 0),
    ("LV volume over end-diastolic", PHASES // 2),
    ("RV volume over end-diastolic", PHASES // 2),
    ("spread of wall thickening", PHASES // 2),
)
"""Features at a phase, as true contours would give them. These and the next are in standard deviations."""
PERSONAL_TRAITS = ("age", "male", "body mass index")
TRAITS = len(CONDITIONS) + len(MEASURED_TRAITS) + len(PERSONAL_TRAITS)


@cache
def shipped(name: str) -> dict[str, NDArray[Any]]:
    return safetensors.numpy.load_file(FOLDER / name)


def fits(settings: Settings) -> bool:
    """Whether the settings ask for the network that was pre-trained."""
    own = settings.lstm
    sizes = own.segments, own.hidden, own.layers, settings.imaging.phases
    return settings.model == "mf_lstm" and sizes == (SIZES.segments, SIZES.hidden, SIZES.layers, PHASES)


def condition_named(name: str) -> int | None:
    """Its place in `CONDITIONS`, if a class's name says that it is one of them."""
    plain = " ".join(name.casefold().replace("_", " ").split())
    named = (place for place, (code, others) in enumerate(CONDITIONS.items()) if plain in (code.casefold(), *others))
    return next(named, None)
