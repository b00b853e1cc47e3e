"""MF-Scan on ciphertexts: the service's side of the one-shot mode. `lanes.py` describes the layout."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tenseal import sealapi

from flwr_cardio.crypto import framing, seal
from flwr_cardio.errors import ProtocolError
from flwr_cardio.inference.lanes import DEGREE, LaneLayout, doublings
from flwr_cardio.inference.protocol import OneShotTerms
from flwr_cardio.models.scan_limits import Floats, adjustments


@dataclass(frozen=True)
class EvaluationKeys:
    relinearisation: Any
    rotations: Mapping[int, Any]


@dataclass(frozen=True)
class _Affine:
    """Encoded for the level at which it is used."""

    diagonals: list[list[Any]]
    """By leap, and then by the ciphertext that each multiplies."""
    bias: Any


class ScanEvaluator:
    def __init__(self, weights: Mapping[str, NDArray[Any]], segments: int, steps: int) -> None:
        self._matrices, changes = {}, adjustments(weights, segments, steps)
        for name, change in changes.items():
            weight, bias = weights[f"{name}.weight"], weights[f"{name}.bias"]
            self._matrices[name] = np.column_stack([change.gain[:, None] * weight, change.gain * bias + change.offset])
        # The same function, with the logits' gain before the square: huge squares would magnify an encoding's noise.
        gain = changes["output"].gain[0]
        self._matrices["dense"] *= gain**0.5
        self._matrices["output"][:, :-1] /= gain
        classes, hidden = weights["output.weight"].shape
        features = weights["parallel.0.weight"].shape[1]
        self.terms = OneShotTerms(features=features, segments=segments, steps=steps, hidden=hidden, classes=classes)
        self.layout = layout = LaneLayout(self.terms)
        self.key_bytes = (1 + len(layout.rotations)) * (layout.depth + 1) * (layout.depth + 2) * 2 * 8 * DEGREE
        """One client's keys in memory. In an upload, half of each is a seed."""
        self.largest_upload = self.key_bytes // 2

    @property
    def context(self) -> Any:
        return self.layout.context

    def prepare(self) -> None:
        _ = self._layers, self._ones

    def load_keys(self, upload: bytes) -> EvaluationKeys:
        context, elements = self.layout.context, self.layout.rotations
        first, *rest = framing.split(upload, 1 + len(elements))
        (relinearisation,) = seal.load_all(sealapi.RelinKeys, context, [first])
        rotations = dict(zip(elements, seal.load_all(sealapi.GaloisKeys, context, rest), strict=True))
        # One key each, so that the number of clients bounds the memory.
        if not relinearisation.has_key(2) or relinearisation.size() != 1:
            raise ProtocolError("The first key must be one that relinearises.")
        if any(not key.has_key(elements[shift]) or key.size() != 1 for shift, key in rotations.items()):
            raise ProtocolError("The keys are not for this model's rotations.")
        return EvaluationKeys(relinearisation, rotations)

    def evaluate(self, keys: EvaluationKeys, request: bytes) -> bytes:
        layout, layers = self.layout, self._layers
        frames = framing.split(request, layout.sent)
        inputs = list(seal.load_ciphertexts(layout.context, frames, layout.levels[0][1]))
        on = _Arithmetic(layout, keys, self._ones)
        with seal.errors():
            gates, candidates = (on.affine(layers[name], inputs) for name in ("gates", "candidates"))
            summaries = on.row_rotations(on.scan(gates, candidates, self.terms.steps, layout.batch))
            gates, candidates = (on.affine(layers[name], summaries) for name in ("merging gates", "merging candidates"))
            merged = on.scan(gates, candidates, self.terms.segments, self.terms.steps * layout.batch)
            dense = on.affine(layers["dense"], on.row_rotations(merged))
            logits = on.affine(layers["output"], on.row_rotations(on.product(dense, dense)))
            return framing.join(seal.dump_all([logits]))

    @cached_property
    def _layers(self) -> dict[str, _Affine]:
        """Each phase has a matrix of its own. Where that is 0, the phase is masked at no cost in depth."""
        terms, layout, matrices = self.terms, self.layout, self._matrices
        phases, hidden = range(layout.phases), terms.hidden
        ends = phases[terms.steps - 1 :: terms.steps]
        own = [matrices[f"parallel.{phase // terms.steps}"] for phase in phases]
        rotated = (np.arange(layout.rows) + np.arange(layout.stride)[:, None]) % layout.rows
        merging = 1 + len(doublings(terms.steps))
        # A gate of 0 at a sequence's first step parts it from the one before.
        return {
            "gates": self._encode({t: own[t][:hidden] for t in phases if t % terms.steps}, layout.held, 0),
            "candidates": self._encode({t: own[t][hidden:] for t in phases}, layout.held, 0),
            "merging gates": self._encode(dict.fromkeys(ends[1:], matrices["merging"][:hidden]), rotated, merging),
            "merging candidates": self._encode(dict.fromkeys(ends, matrices["merging"][hidden:]), rotated, merging),
            "dense": self._encode({ends[-1]: matrices["dense"]}, rotated, layout.depth - 3),
            "output": self._encode({ends[-1]: matrices["output"]}, rotated, layout.depth - 1),
        }

    @cached_property
    def _ones(self) -> dict[float, Any]:
        """By scale. A term that is not multiplied must still be brought to the scale of one that is."""
        encoder, ones = sealapi.CKKSEncoder(self.layout.context), np.ones(DEGREE // 2)
        return {scale: seal.encode(encoder, ones, level, scale) for level, scale in self.layout.levels[:-1]}

    def _encode(self, matrices: Mapping[int, Floats], held: NDArray[np.int_], used: int) -> _Affine:
        """`held` is the input in each (ciphertext, row), and `used` the number of multiplications before this one."""
        layout, encoder = self.layout, sealapi.CKKSEncoder(self.layout.context)
        level, scale = layout.levels[used]
        weights = np.zeros((layout.rows, held.max() + 1, layout.phases, 1))
        biases = np.zeros((layout.rows, layout.phases, 1))
        for phase, matrix in matrices.items():
            weights[: len(matrix), : matrix.shape[1] - 1, phase, 0] = matrix[:, :-1]
            biases[: len(matrix), phase, 0] = matrix[:, -1]
        # After n leaps to the left, a row's products lie n strides higher.
        served = (np.arange(layout.rows) - layout.stride * np.arange(layout.leaps)[:, None]) % layout.rows
        diagonals = [
            [seal.encode(encoder, layout.spread(weights[outputs, inputs]), level, scale) for inputs in held]
            for outputs in served
        ]
        return _Affine(diagonals, seal.encode(encoder, layout.spread(biases), level, scale * scale))


class _Arithmetic:
    """Operations under one client's keys. All but the rotations end by rescaling."""

    def __init__(self, layout: LaneLayout, keys: EvaluationKeys, ones: Mapping[float, Any]) -> None:
        self._layout, self._keys, self._ones = layout, keys, ones
        self._evaluator = sealapi.Evaluator(layout.context)

    def affine(self, layer: _Affine, inputs: Sequence[Any]) -> Any:
        """Horner's rule over the leaps, so that one key serves them all."""
        total, *rest = (seal.weighted_sum(self._evaluator, inputs, row) for row in reversed(layer.diagonals))
        for part in rest:
            total = self._rotated(total, self._layout.stride * self._layout.lanes)
            self._evaluator.add_inplace(total, part)
        self._evaluator.add_plain_inplace(total, layer.bias)
        self._evaluator.rescale_to_next_inplace(total)
        return total

    def row_rotations(self, ciphertext: Any) -> list[Any]:
        rotated = [ciphertext]
        while len(rotated) < self._layout.stride:
            rotated.append(self._rotated(rotated[-1], self._layout.lanes))
        return rotated

    def scan(self, gates: Any, states: Any, length: int, spacing: int) -> Any:
        """Hillis and Steele's: after the turn at a distance, each step has taken in twice as many before it."""
        for distance in doublings(length):
            states = self.product(gates, self._rotated(states, -spacing, distance), addend=states)
            if 2 * distance < length:
                gates = self.product(gates, self._rotated(gates, -spacing, distance))
        return states

    def product(self, left: Any, right: Any, addend: Any = None) -> Any:
        result = sealapi.Ciphertext()
        self._evaluator.multiply(left, right, result)
        self._evaluator.relinearize_inplace(result, self._keys.relinearisation)
        if addend is not None:
            lifted = seal.weighted_sum(self._evaluator, [addend], [self._ones[addend.scale]])
            self._evaluator.add_inplace(result, lifted)
        self._evaluator.rescale_to_next_inplace(result)
        return result

    def _rotated(self, ciphertext: Any, shift: int, times: int = 1) -> Any:
        """Repeating a rotation costs less than making, sending and keeping another key."""
        for _ in range(times):
            source, ciphertext = ciphertext, sealapi.Ciphertext()
            self._evaluator.apply_galois(source, self._layout.rotations[shift], self._keys.rotations[shift], ciphertext)
        return ciphertext
