"""A model folder as the service holds it: the weights, in the mode that the model calls for."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import safetensors.numpy

from flwr_cardio.errors import ModelError
from flwr_cardio.inference.circuit import ScanEvaluator
from flwr_cardio.inference.programs import PROGRAMS, affine_maps
from flwr_cardio.inference.protocol import Description
from flwr_cardio.inference.tiles import AffineEvaluator
from flwr_cardio.models.files import damaged, fingerprint, is_table_model, read_card, weights_file

ONE_SHOT_MODEL = "mf_scan"


@dataclass(frozen=True)
class ServedModel:
    description: Description
    evaluator: AffineEvaluator | ScanEvaluator

    @classmethod
    def load(cls, folder: Path) -> Self:
        path = weights_file(folder)
        try:
            card = read_card(path.parent)
            weights = {key.removeprefix("network."): array for key, array in safetensors.numpy.load_file(path).items()}
            if card["format"] not in (1, 2) or not all(np.isfinite(array).all() for array in weights.values()):
                raise ValueError
            model = "table" if is_table_model(folder) else card["model"]
            evaluator: AffineEvaluator | ScanEvaluator
            if model == ONE_SHOT_MODEL:
                segments = card["lstm"]["segments"]
                evaluator = ScanEvaluator(weights, segments, card["imaging"]["phases"] // segments)
            elif model == "table" or model in PROGRAMS:
                evaluator = AffineEvaluator(affine_maps(weights), "fine" if model == "table" else "quick")
            else:
                raise ModelError(
                    f"`model={model}` cannot be evaluated under encryption. Serve a table model, or one trained with "
                    f"`model` as {', '.join(PROGRAMS)} or {ONE_SHOT_MODEL}."
                )
        except (OSError, ValueError, LookupError, TypeError, safetensors.SafetensorError) as error:
            raise damaged(path.parent) from error
        return cls(Description(model=model, fingerprint=fingerprint(folder), terms=evaluator.terms), evaluator)
