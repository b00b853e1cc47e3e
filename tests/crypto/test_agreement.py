import pytest

from flwr_cardio.crypto.identity import Identity
from flwr_cardio.crypto.sum.agreement import Terms, accept_key, deal_key, make_key, new_card
from flwr_cardio.errors import IntegrityError


@pytest.fixture
def group(consortium):
    return consortium("ckks", 3)


def accept(group, card=None, terms=None, grant=None):
    card, terms, grant = card or group.terms.members[1], terms or group.terms, grant or group.grants[1]
    return accept_key(card, group.secrets[1], terms, grant, min_contributors=3)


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
        accept(group, card=new_card(group.identities[1])[0])


def test_altered_terms_are_refused(group):
    with pytest.raises(IntegrityError, match="not signed"):
        accept(group, terms=Terms(encryption="none", members=group.terms.members))


def test_one_identity_cannot_fill_two_places(group):
    terms = Terms(encryption="ckks", members=(*group.terms.members, new_card(group.identities[0])[0]))
    for use in (make_key, lambda terms: accept(group, terms=terms)):
        with pytest.raises(IntegrityError, match="twice"):
            use(terms)


@pytest.mark.parametrize("field", ["sealing", "masking", "study"])
def test_neither_the_server_nor_the_dealer_can_change_a_card(group, field):
    first, own, last = group.terms.members
    forged = last.model_copy(update={field: "other" if field == "study" else getattr(first, field)})
    terms = group.terms.model_copy(update={"members": (first, own, forged)})
    signed_by_dealer = deal_key(group.identities[0], group.dealt.model_copy(update={"terms": terms}))[1]
    for use in (make_key, lambda terms: accept(group, terms=terms, grant=signed_by_dealer)):
        with pytest.raises(IntegrityError, match="not signed"):
            use(terms)


def test_a_free_seat_gets_the_same_key_and_no_seat_changes_hands():
    cards = [new_card(Identity.generate())[0] for _ in range(4)]

    def terms(*members, seats=3, encryption="ckks"):
        return Terms(encryption=encryption, members=tuple(cards[n] for n in members), free_seats=seats - len(members))

    dealt = make_key(terms(0, 1))
    assert make_key(terms(0, 1, 2), dealt).secret == dealt.secret
    for other in (terms(0, 2), terms(0, 2, 1), terms(0, 1, 2, 3, seats=4), terms(0, 1, encryption="none")):
        with pytest.raises(IntegrityError, match="other terms"):
            make_key(other, dealt)


def test_secrets_stay_out_of_reprs(group):
    assert "secret" not in repr(group.keys[0])
    assert "secret" not in repr(group.dealt)
    assert repr(group.identities[0]) == "Identity()"
