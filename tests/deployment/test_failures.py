"""A failure names the site and the true cause, and a failed run never passes for a finished one."""

import pytest

from flwr_cardio.api import consortium, site
from flwr_cardio.deployment.coordinator.roll_call import ask_sites
from flwr_cardio.deployment.coordinator.runs import _run_config
from flwr_cardio.errors import DeploymentError, EmptySiteError, OutputError, UnapprovedRunError, UnreadableDataError
from flwr_cardio.federation import results
from flwr_cardio.federation.site import Site

LOST = "The site's connection broke, or its process ended."


def states(study):
    return {name: site.status(folder.path).runs[-1]["state"] for name, folder in study.sites.items()}


def plan_other_classes(study):
    """No setting changes."""
    study.schema.write_text(study.schema.read_text().replace('["well", "ill"]', '["ill", "well"]'))
    return _run_config(study.plan({"quorum": 3, "rounds": 1}), {}, None)


def test_sites_do_not_run_the_last_plan_in_place_of_one_that_they_have_yet_to_approve(study):
    config = plan_other_classes(study.agree({"rounds": 1}))
    assert study.failure(config=config).count(UnapprovedRunError.public) == 3
    study.approve("north", "south")
    assert study.failure(config=config) == f"west cannot take part: {UnapprovedRunError.public}"
    assert site.status(study.sites["west"].path).runs[-1]["failure"] == UnapprovedRunError.public


def test_a_quorum_goes_on_without_a_site_that_approves_late(new_study):
    study = new_study(4, allow_absent_sites=True).agree({"quorum": 3, "rounds": 1})
    config = plan_other_classes(study)
    assert study.approve("north", "south", "west").run(config).finished_at == ("north", "south", "west")
    assert len(study.approve("east").resume().finished_at) == 4


def test_each_site_is_named_with_its_own_cause(study):
    def lose_south(name, message, deliver):
        return study.lost(message) if (name, message.metadata.message_type) == ("south", kind) else deliver(message)

    (study.agree().root / "west.csv").write_text("age,troponin,outcome\n")
    kind = "train"
    assert study.failure(meddle=lose_south) == f"south cannot take part: {LOST}"
    kind = "query.describe"
    failure = study.failure(meddle=lose_south)
    assert (f"south: {LOST}" in failure, f"west: {UnreadableDataError.public}" in failure) == (True, True)
    assert "north" not in failure
    kind = "query.ready"
    assert ask_sites(study.hub, study.network(meddle=lose_south), 60)["south"].name == "OFFLINE"


def test_a_site_that_could_not_write_its_results_has_not_finished(new_study, monkeypatch):
    def fail_at_east(own, costs):
        if own.index == 0:
            raise OutputError
        return write(own, costs)

    write = results.write_results
    monkeypatch.setattr(results, "write_results", fail_at_east)
    study = new_study(4, release_totals=True, allow_absent_sites=True).agree({"quorum": 3, "rounds": 1})
    assert "east" not in study.run().finished_at
    assert states(study) == dict.fromkeys(study.sites, "finished") | {"east": "failed"}


def test_a_run_that_failed_at_once_shows_as_failed_and_is_not_resumed_as_the_one_before(study):
    study.agree({"rounds": 1}).run()
    study.failure(meddle=lambda _, message, deliver: study.lost(message))
    assert [run["state"] for run in consortium.status(study.hub.path).runs] == ["finished", "failed"]
    with pytest.raises(DeploymentError, match="failed before it had anything to save"):
        consortium.run(study.hub.path, resume=True)


def test_data_that_was_mended_is_read_anew_when_the_run_is_resumed(study, monkeypatch):
    def needs_one_more_row(own, work):
        if own.index == 2 and len(own.data.cases) == 60:
            raise EmptySiteError

    monkeypatch.setattr(Site, "_check_counts_in_quorum", needs_one_more_row)
    assert f"west: {EmptySiteError.public}" in study.agree({"rounds": 1}).failure()
    with (study.root / "west.csv").open("a") as table:
        table.write("50,1.0,ill\n")
    (failed,) = consortium.status(study.hub.path).runs
    assert len(study.run({"resume": failed["name"]}).finished_at) == 3
