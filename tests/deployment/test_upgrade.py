"""A consortium that version 0.1.0 made goes on under this one, by the steps in the docs."""

import shutil
from pathlib import Path

from flwr_cardio.api import consortium, site
from flwr_cardio.deployment.coordinator.folder import ConsortiumFolder
from flwr_cardio.deployment.site.folder import SiteFolder

STORED = Path(__file__).parents[1] / "formats/0.1.0"


def test_keys_ledger_audit_log_and_models_survive(new_study):
    study = new_study(0)
    study.hub = ConsortiumFolder(shutil.copytree(STORED / "hub", study.root / "old-hub"))
    north = study.sites["north"] = SiteFolder(shutil.copytree(STORED / "north", study.root / "north"))
    for key in north.path.glob("*.key"):
        key.chmod(0o600)
    study.restart("north")
    kept = {file: file.read_bytes() for pattern in ("*.key", "runs/*/model/*") for file in north.path.glob(pattern)}
    before, head = site.status(north.path), site.audit(north.path).head
    # Only north's keys were stored, so new sites stand in for the other two.
    for name in ("south", "west"):
        consortium.add(study.hub.path, [study.make_site(name)], replace=True)

    consortium.plan(study.hub.path)
    assert study.model(study.approve().run())

    after = site.status(north.path)
    assert after.runs[:-1] == before.runs
    assert after.budget["spent"] > before.budget["spent"] > 0
    assert site.audit(north.path, head).head != head
    assert {file: file.read_bytes() for file in kept} == kept
