import pytest

from flwr_cardio.crypto.identity import Identity
from flwr_cardio.crypto.sum.agreement import Terms, accept_key, deal_key, make_key, new_card
from flwr_cardio.crypto.sum.schemes import SCHEMES
from flwr_cardio.crypto.sum.summation import EncryptedVector, RunningSum


class Consortium:
    """Sites that have agreed on a key, and a server that adds for them."""

    def __init__(self, encryption, sites, min_contributors=3):
        self.identities = [Identity.generate() for _ in range(sites)]
        cards, self.secrets = zip(*map(new_card, self.identities), strict=True)
        self.terms = Terms(encryption=encryption, members=cards, key_bits=2048)
        self.dealt = make_key(self.terms)
        self.grants = deal_key(self.identities[0], self.dealt)
        self.keys = [
            accept_key(card, own, self.terms, grant, min_contributors=min_contributors)
            for card, own, grant in zip(cards, self.secrets, self.grants, strict=True)
        ]

    def running_sum(self, like):
        return RunningSum(self.terms.encryption, len(self.keys), self.grants[0].public_key, like)

    def upload(self, vectors, number=1, manifest=b"test"):
        """The uploads of the first sites, masked for one another."""
        cohort = tuple(range(len(vectors)))
        uploads = (
            key.mask(key.encrypt(number, manifest, v), cohort) for key, v in zip(self.keys, vectors, strict=False)
        )
        return list(map(EncryptedVector.from_bytes, uploads))

    def add(self, uploads):
        running = self.running_sum(uploads[0])
        for upload in uploads:
            running.add(upload)
        return EncryptedVector.from_bytes(running.to_bytes())


@pytest.fixture(scope="session")
def consortium():
    return Consortium


@pytest.fixture(params=SCHEMES)
def encryption(request):
    return request.param
