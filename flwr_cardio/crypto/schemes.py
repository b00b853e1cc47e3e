"""The schemes that `encryption` can name."""

from typing import Literal

from flwr_cardio.crypto.ckks import Ckks
from flwr_cardio.crypto.paillier import Paillier
from flwr_cardio.crypto.scheme import Scheme
from flwr_cardio.crypto.unencrypted import Unencrypted

Encryption = Literal["ckks", "paillier", "none"]

SCHEMES: dict[Encryption, type[Scheme]] = {"ckks": Ckks, "paillier": Paillier, "none": Unencrypted}
