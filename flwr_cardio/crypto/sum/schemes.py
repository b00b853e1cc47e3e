"""The schemes that `encryption` can name."""

from flwr_cardio.crypto.sum.ckks import Ckks
from flwr_cardio.crypto.sum.paillier import Paillier
from flwr_cardio.crypto.sum.scheme import Encryption, Scheme
from flwr_cardio.crypto.sum.words import MasksAlone, Unencrypted

SCHEMES: dict[Encryption, type[Scheme]] = {"ckks": Ckks, "paillier": Paillier, "masks": MasksAlone, "none": Unencrypted}
