"""The MF-LSTM's first layer under CKKS, trained by a server that holds no secret key.

The layer is each segment's matrix from inputs to gates. A ciphertext's slots are (lane, segment, gate), where a lane is
one step of one study, and there is a ciphertext for each feature. Weights repeat over lanes and inputs over gates, so

    forward:  gates    = sum over features of  weights[feature] * inputs[feature]
    update:   weights[feature] -= sum over lanes of  errors * inputs[feature]

Inputs and errors are fresh, at scale 2^36, and weights stay at 2^72, the scale of their product. An update is thus an
addition: nothing is rescaled, and training can go on for any number of steps without bootstrapping.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tenseal import sealapi

Ciphertext = Any
Values = NDArray[np.float64]

DEGREE = 8192
SLOTS = DEGREE // 2
# The last prime serves key switching. Gates, at scale 2^108, may reach ±2^11 under the other two.
PRIME_BITS = [60, 60, 60]
SCALE = 2.0**36


class Server:
    """Keeps the encrypted weights and studies. It is given evaluation keys and ciphertexts, and nothing else."""

    def __init__(self, relinearisation: Any, rotation: Any, lane_slots: int, weights: Sequence[Ciphertext]) -> None:
        self._evaluator = sealapi.Evaluator(_context())
        self._relinearisation, self._rotation, self._shifts = relinearisation, rotation, _shifts(lane_slots)
        self.weights = weights
        self._batches: list[Sequence[Sequence[Ciphertext]]] = []

    def store(self, inputs: Sequence[Sequence[Ciphertext]]) -> int:
        """Takes a batch, [block of lanes][feature], and returns its number."""
        self._batches.append(inputs)
        return len(self._batches) - 1

    def forward(self, batch: int) -> list[Ciphertext]:
        return [self._inner_product(self.weights, block) for block in self._batches[batch]]

    def update(self, batch: int, errors: Sequence[Ciphertext]) -> None:
        for weights, inputs in zip(self.weights, zip(*self._batches[batch], strict=True), strict=True):
            step, rotated = self._inner_product(errors, inputs), sealapi.Ciphertext()
            self._evaluator.relinearize_inplace(step, self._relinearisation)
            # Rotation is cyclic, so every lane ends with the sum of all.
            for shift in self._shifts:
                self._evaluator.rotate_vector(step, shift, self._rotation, rotated)
                self._evaluator.add_inplace(step, rotated)
            self._evaluator.sub_inplace(weights, step)

    def _inner_product(self, left: Iterable[Ciphertext], right: Iterable[Ciphertext]) -> Ciphertext:
        total, term = sealapi.Ciphertext(), sealapi.Ciphertext()
        first, *others = zip(left, right, strict=True)
        self._evaluator.multiply(*first, total)
        for pair in others:
            self._evaluator.multiply(*pair, term)
            self._evaluator.add_inplace(total, term)
        return total


class Hospital:
    """Holds the secret key. Arrays are (study, phase, feature or gate), and weights (segment, gate, feature)."""

    def __init__(self, segments: int, gates: int) -> None:
        self._lane = segments, gates
        if SLOTS % (segments * gates):
            raise ValueError(f"Segments times gates must divide {SLOTS}.")
        context = _context()
        self._keys, self._encoder = sealapi.KeyGenerator(context), sealapi.CKKSEncoder(context)
        self._encryptor = sealapi.Encryptor(context, self._keys.secret_key())
        self._decryptor = sealapi.Decryptor(context, self._keys.secret_key())

    def start_server(self, weights: Values) -> Server:
        lane_slots = weights[..., 0].size
        relinearisation, rotation = sealapi.RelinKeys(), sealapi.GaloisKeys()
        self._keys.create_relin_keys(relinearisation)
        self._keys.create_galois_keys([pow(3, shift, 2 * DEGREE) for shift in _shifts(lane_slots)], rotation)
        encrypted = [self._encrypt(np.resize(own, SLOTS), SCALE**2) for own in np.moveaxis(weights, -1, 0)]
        return Server(relinearisation, rotation, lane_slots, encrypted)

    def encrypt_inputs(self, cycles: Values) -> list[tuple[Ciphertext, ...]]:
        features = np.moveaxis(cycles, -1, 0)[..., None].repeat(self._lane[1], axis=-1)
        return list(zip(*map(self.encrypt_gates, features), strict=True))

    def encrypt_gates(self, values: Values) -> list[Ciphertext]:
        segments, gates = self._lane
        slots = values.reshape(len(values), segments, -1, gates).swapaxes(1, 2).ravel()
        return [self._encrypt(block, SCALE) for block in np.pad(slots, (0, -len(slots) % SLOTS)).reshape(-1, SLOTS)]

    def decrypt_gates(self, blocks: Sequence[Ciphertext], studies: int, phases: int) -> Values:
        segments, gates = self._lane
        slots = np.concatenate([self._decrypt(block) for block in blocks])[: studies * phases * gates]
        return slots.reshape(studies, -1, segments, gates).swapaxes(1, 2).reshape(studies, phases, gates)

    def decrypt_weights(self, weights: Sequence[Ciphertext]) -> Values:
        return np.stack([self._decrypt(own).reshape(-1, *self._lane)[0] for own in weights], axis=-1)

    def _encrypt(self, slots: Values, scale: float) -> Ciphertext:
        plaintext, ciphertext = sealapi.Plaintext(), sealapi.Ciphertext()
        self._encoder.encode(slots.tolist(), scale, plaintext)
        self._encryptor.encrypt_symmetric(plaintext, ciphertext)
        return ciphertext

    def _decrypt(self, ciphertext: Ciphertext) -> Values:
        plaintext = sealapi.Plaintext()
        self._decryptor.decrypt(ciphertext, plaintext)
        return np.array(self._encoder.decode_double(plaintext))


def _shifts(lane_slots: int) -> list[int]:
    return [lane_slots << doubling for doubling in range((SLOTS // lane_slots).bit_length() - 1)]


def _context() -> Any:
    parameters = sealapi.EncryptionParameters(sealapi.SCHEME_TYPE.CKKS)
    parameters.set_poly_modulus_degree(DEGREE)
    parameters.set_coeff_modulus(sealapi.CoeffModulus.Create(DEGREE, PRIME_BITS))
    context = sealapi.SEALContext(parameters, True, sealapi.SEC_LEVEL_TYPE.TC128)
    if not context.parameters_set():
        raise ValueError("SEAL does not accept these parameters at 128-bit security.")
    return context
