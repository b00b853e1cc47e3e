from itertools import combinations

from flwr_cardio.federation.attendance import Turnout, turnout_of


def test_no_sum_that_a_server_can_form_holds_too_few_sites_examples():
    for sites in range(2, 8):
        for least, quorum in ((n, q) for q in range(2, sites + 1) for n in range(2, q + 1)):
            for sources in range(sites + 1):
                turnout = turnout_of(sources=sources, sites=sites, quorum=quorum, min_sources=least)
                members = range({Turnout.EVERYONE: sites, Turnout.SOURCES: sources, Turnout.NOBODY: 0}[turnout])
                in_sums = [sum(site < sources for site in chosen) for chosen in combinations(members, quorum)]
                assert bool(in_sums) == (turnout is not Turnout.NOBODY)
                assert all(count >= least for count in in_sums)
                if quorum == sites:
                    assert bool(in_sums) == (sources >= least)
