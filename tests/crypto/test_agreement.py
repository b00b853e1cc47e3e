import pytest

from flwr_cardio.crypto.identity import Identity
from flwr_cardio.crypto.sum.agreement import Terms, accept_key, deal_key, make_key, new_card
from flwr_cardio.errors import IntegrityError


@pytest.fixture
def group(consortium):
    return consortium("ckks", 3)


def accept(group, card=None, terms=None, grant=None):
    card, terms, grant = card or group.terms.members[1], terms or group.terms, grant or group.grants[1]
    return accept_key(group.identities[1], card, terms, grant, min_contributors=3)


def test_members_share_one_key_that_is_new_for_each_run(group, consortium):
    assert len({(key.cipher_secret, key.tag_secret) for key in group.keys}) == 1
    other = consortium("ckks", 3).keys[0]
    assert other.cipher_secret != group.keys[0].cipher_secret
    assert other.tag_secret != group.keys[0].tag_secret


def test_a_key_made_by_the_server_is_refused(group):
    with pytest.raises(IntegrityError, match="not signed"):
        accept(group, grant=deal_key(Identity.generate(), make_key(group.terms))[1])


def test_another_members_copy_is_refused(group):
    with pytest.raises(IntegrityError, match="not sealed"):
        accept(group, grant=group.grants[2])


def test_the_key_of_an_earlier_run_is_refused(group):
    with pytest.raises(IntegrityError, match="another run"):
        accept(group, card=new_card(group.identities[1]))


def test_altered_terms_are_refused(group):
    with pytest.raises(IntegrityError, match="not signed"):
        accept(group, terms=Terms(encryption="none", members=group.terms.members))


def test_one_identity_cannot_fill_two_places(group):
    terms = Terms(encryption="ckks", members=(*group.terms.members, new_card(group.identities[0])))
    with pytest.raises(IntegrityError, match="twice"):
        accept(group, terms=terms, grant=deal_key(group.identities[0], make_key(terms))[1])


def test_a_free_seat_gets_the_same_key_and_no_seat_changes_hands():
    cards = [new_card(Identity.generate()) for _ in range(4)]

    def terms(*members, seats=3, encryption="ckks"):
        return Terms(encryption=encryption, members=tuple(cards[n] for n in members), free_seats=seats - len(members))

    deck = make_key(terms(0, 1))
    assert make_key(terms(0, 1, 2), deck).secret == deck.secret
    for other in (terms(0, 2), terms(0, 2, 1), terms(0, 1, 2, 3, seats=4), terms(0, 1, encryption="none")):
        with pytest.raises(IntegrityError, match="other terms"):
            make_key(other, deck)


def test_secrets_stay_out_of_reprs(group):
    assert "secret" not in repr(group.keys[0])
    assert "secret" not in repr(group.deck)
    assert repr(group.identities[0]) == "Identity()"
