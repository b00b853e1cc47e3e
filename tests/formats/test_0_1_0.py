"""What release 0.1.0 stored opens whole, and gives the answers that it gave there. Never rewrite those files."""

import json
import shutil
from dataclasses import asdict
from pathlib import Path

import nibabel
import numpy as np
import pytest

from flwr_cardio import load_arrays
from flwr_cardio.anonymisation.secret import Secret
from flwr_cardio.api import consortium, site
from flwr_cardio.api.encrypt import decrypt
from flwr_cardio.api.predict import predict
from flwr_cardio.api.predict_table import predict_table
from flwr_cardio.crypto.studies.key_files import read_private_key, read_public_key
from flwr_cardio.deployment import documents
from flwr_cardio.deployment.plan import Plan
from flwr_cardio.deployment.roster import RosterEntry
from flwr_cardio.deployment.site.folder import SiteFolder
from flwr_cardio.deployment.site.own_data import own_settings
from flwr_cardio.errors import BudgetError, DeploymentError
from flwr_cardio.inference.served import ServedModel
from flwr_cardio.models.files import fingerprint
from flwr_cardio.models.folder import Preprocessing
from flwr_cardio.models.table import TableModel
from flwr_cardio.plugin.records import to_arrays
from flwr_cardio.privacy.accounting import Mechanism
from flwr_cardio.privacy.ledger import Ledger

STORED = Path(__file__).with_name("0.1.0")
EXPECTED = json.loads((STORED / "expected.json").read_text())
CINE_MODELS = [name for name, model in EXPECTED["models"].items() if model["inputs"] == "study"]
TABLE_MODELS = [name for name in EXPECTED["models"] if name not in CINE_MODELS]


@pytest.fixture
def stored(tmp_path):
    """A copy, in which keys are private again: git keeps no modes."""
    copy = shutil.copytree(STORED, tmp_path / "stored")
    for key in copy.rglob("*.key"):
        key.chmod(0o600)
    return copy


@pytest.mark.parametrize("name", CINE_MODELS)
def test_a_cine_model_gives_the_same_diagnosis(name):
    (then,) = EXPECTED["models"][name]["answers"]
    (now,) = predict(STORED / "inputs/study", STORED / "models" / name)
    # Another CPU may label a pixel or two differently.
    assert now.probabilities == pytest.approx(then["probabilities"], abs=1e-4)
    assert (now.label, now.prediction_set) == (then["label"], then["prediction_set"])
    assert now.function.lv.edv_ml == pytest.approx(then["function"]["lv"]["edv_ml"], rel=0.005)


@pytest.mark.parametrize("name", TABLE_MODELS)
def test_a_table_model_gives_the_same_answers(name):
    model = EXPECTED["models"][name]
    answers = predict_table(STORED / "inputs" / model["inputs"], STORED / "models" / name)
    for now, then in zip(map(asdict, answers), model["answers"], strict=True):
        for field in then.keys() & {"probabilities", "values", "intervals"}:
            assert list(now[field]) == list(then[field])
            np.testing.assert_allclose(list(now[field].values()), list(then[field].values()), rtol=1e-4)


@pytest.mark.parametrize("name", EXPECTED["models"])
def test_a_model_keeps_its_fingerprint(name):
    assert fingerprint(STORED / "models" / name) == EXPECTED["models"][name]["fingerprint"]


def test_an_export_still_belongs_to_its_served_model():
    for name in ("mf_scan", "logistic"):
        served = ServedModel.load(STORED / "models" / name)
        assert fingerprint(STORED / "exports" / name) == served.description.fingerprint
    exported, whole = (Preprocessing.load(STORED / folder / "mf_scan") for folder in ("exports", "models"))
    assert exported.card == whole.card
    assert exported.scale.mean.tolist() == whole.scale.mean.tolist()
    assert TableModel.load(STORED / "exports/logistic", layers=False).card.table.classes == ("no", "yes")


def test_a_plugins_model_keeps_its_order():
    arrays = to_arrays(load_arrays(STORED / "plugin.safetensors"))
    assert [(name, array.tolist()) for name, array in arrays.items()] == [("z", [[1, 0], [0, 1]]), ("a", [0, 1, 2])]


def test_a_ledger_keeps_what_was_spent(stored):
    assert Ledger(path=stored / "ledger.sqlite", epsilon=5, delta=1e-5).spent() == pytest.approx(EXPECTED["ledger"])


def test_a_ledger_goes_on_until_its_budget_is_spent(stored):
    ledger = Ledger(path=stored / "ledger.sqlite", epsilon=50, delta=1e-5, run="new")
    release = Mechanism(noise=2, rate=1, steps=1)
    ledger.charge(release, "a release")
    assert EXPECTED["ledger"] < ledger.spent() < 5
    with pytest.raises(BudgetError, match="budget of 5 "):
        ledger.charge(Mechanism(noise=2, rate=1, steps=4), "more")


def test_the_keys_open_an_encrypted_study(stored):
    key = stored / "hospital.key"
    assert read_private_key(key).public.fingerprint == EXPECTED["key"]
    assert read_public_key(stored / "hospital.pub").fingerprint == EXPECTED["key"]
    (folder,) = decrypt(stored / "encrypted", stored / "opened", key=key).written.values()
    (opened,), (original,) = (map(nibabel.load, own.rglob("*.nii*")) for own in (folder, stored / "inputs/patch"))
    np.testing.assert_array_equal(opened.get_fdata(), original.get_fdata())
    assert opened.header.get_zooms()[:3] == original.header.get_zooms()[:3]


def test_the_secret_gives_the_same_pseudonyms(stored):
    secret = Secret.at(stored / "secret", outside=stored / "none")
    assert [secret.pseudonym("patient001"), secret.uid("1.2.3"), secret.days_back("patient001")] == EXPECTED["secret"]


@pytest.mark.parametrize("name", EXPECTED["plans"])
def test_a_plan_keeps_its_fingerprint_and_signatures(name):
    plan = documents.read(STORED / "plans" / f"{name}.json", Plan, "a plan")
    assert plan.fingerprint == EXPECTED["plans"][name]
    assert {member.name: member.fingerprint for member in plan.members} == EXPECTED["members"]


def test_a_plan_that_named_no_segmenter_still_means_kmeans(stored):
    plan = documents.read(shutil.copy(stored / "plans/auto.json", stored / "hub/plan.json"), Plan, "a plan")
    assert own_settings(SiteFolder(stored / "north"), plan, {}, stored).segmenter == "kmeans"
    assert consortium.plan(stored / "hub").settings["segmenter"] == "kmeans"
    assert consortium.plan(stored / "hub", {"dp.epsilon": 2}, plan.classes).settings["segmenter"] == "builtin"


def test_a_plan_to_train_a_new_unet_is_not_taken_for_fine_tuning(stored):
    for folder in ("north", "hub"):
        shutil.copy(stored / "plans/unet.json", stored / folder / "plan.json")
    with pytest.raises(DeploymentError, match="another version"):
        SiteFolder(stored / "north").approved()
    with pytest.raises(DeploymentError, match="now fine-tunes"):
        consortium.plan(stored / "hub")


def test_a_site_keeps_its_plan_log_budget_and_runs(stored):
    folder = SiteFolder.open(stored / "north")
    status, audit = site.status(folder.path), site.audit(folder.path)
    assert documents.read(folder.plan_file, Plan, "a plan").fingerprint == status.plan == EXPECTED["plan"]
    assert documents.read(folder.request_file, RosterEntry, "a request").fingerprint == EXPECTED["members"]["north"]
    assert {"entries": len(audit.entries), "head": audit.head} == EXPECTED["audit"]
    assert status.budget["spent"] == pytest.approx(EXPECTED["spent"])
    assert {run["run"] for run in status.runs} == set(EXPECTED["runs"])
    assert len(predict_table(folder.path / "north.csv", Path(status.model))) == 60


def test_a_coordinator_keeps_its_roster_plan_and_runs(stored):
    status = consortium.status(stored / "hub")
    assert status.plan == EXPECTED["plan"]
    assert {member["name"]: member["fingerprint"] for member in status.sites} == EXPECTED["members"]
    assert [(run["name"], len(run["finished_at"])) for run in status.runs] == [
        *zip(EXPECTED["runs"], (3, 0), strict=True)
    ]


@pytest.mark.parametrize("from_checkpoint", [False, True])
def test_an_unfinished_run_gives_up_its_last_model(stored, from_checkpoint):
    run, file = EXPECTED["runs"][-1], stored / "last.safetensors"
    site.recover(stored / "north", run, file, stored / "hub/runs" / run if from_checkpoint else None)
    weights = {name: values for name, values in EXPECTED["checkpoint"].items() if name != "flwr-cardio.place"}
    assert {name: array.tolist() for name, array in to_arrays(load_arrays(file)).items()} == weights
