"""Make the keys of `encrypt` and `decrypt`."""

import os
from pathlib import Path

from flwr_cardio.crypto.studies.key_files import write_keys
from flwr_cardio.crypto.studies.study_keys import PrivateStudyKey, PublicStudyKey
from flwr_cardio.crypto.sum.scheme import KEY_BITS, MAX_KEY_BITS, MIN_KEY_BITS
from flwr_cardio.errors import SettingsError


def keygen(path: Path, bits: int = KEY_BITS) -> PublicStudyKey:
    """Write a private key that only its owner can read, and its public key beside it.

    Args:
        path: The private key's file. The public key's name ends in .pub.
        bits: The size of the Paillier modulus.

    Returns:
        The public key, whose `fingerprint` is for people to compare.

    Raises:
        CardioError: Either file exists already, or cannot be written.

    Examples:
        >>> keygen(Path("hospital.key")).fingerprint
    """
    if not MIN_KEY_BITS <= bits <= MAX_KEY_BITS:
        raise SettingsError(f"A key has from {MIN_KEY_BITS} to {MAX_KEY_BITS} bits, not {bits}.")
    path = path.expanduser().absolute()
    if path.suffix == ".pub" or os.path.isdir(path):  # noqa: PTH112  (False where its folder is locked)
        raise SettingsError("Name the private key's file, as hospital.key. The public key is written beside it.")
    key = PrivateStudyKey.generate(bits)
    write_keys(path, key)
    return key.public
