"""The schemes that `encryption` can name."""

from typing import Literal

from flwr_cardio.crypto.sum.ckks import Ckks
from flwr_cardio.crypto.sum.paillier import Paillier
from flwr_cardio.crypto.sum.scheme import Scheme
from flwr_cardio.crypto.sum.words import MasksAlone, Unencrypted

Encryption = Literal["ckks", "paillier", "masks", "none"]

SCHEMES: dict[Encryption, type[Scheme]] = {"ckks": Ckks, "paillier": Paillier, "masks": MasksAlone, "none": Unencrypted}
