"""Independent random streams, so that no draw shifts or predicts another."""

from enum import IntEnum, auto

import numpy as np


class Stream(IntEnum):
    LABELS = auto()
    PATIENT = auto()
    SCANNER = auto()
    POSITIONING = auto()
    BREATHING = auto()
    NOISE = auto()
    LEFT_HEART = auto()
    RIGHT_HEART = auto()
    CHEST = auto()
    TISSUES = auto()
    ARTEFACTS = auto()

    def generator(self, *keys: int) -> np.random.Generator:
        return np.random.default_rng([int(self), *keys])


def draw_seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**63))
