"""A plan that starts from an earlier model."""

import shutil
from pathlib import Path

import pytest

from flwr_cardio.api import consortium, site
from flwr_cardio.deployment import documents
from flwr_cardio.deployment.readiness import Readiness
from flwr_cardio.deployment.site.checks import readiness_of
from flwr_cardio.deployment.site.own_data import own_settings
from flwr_cardio.errors import DeploymentError, ModelError, SettingsError
from flwr_cardio.models.files import model_digest

MODELS = Path(__file__).parents[1] / "formats/0.1.0/models"
CLASSES = ["DCM", "NOR"]


def test_a_site_starts_only_from_the_very_model_that_the_plan_pins(study):
    north, south = study.sites["north"], study.sites["south"]
    shutil.copytree(MODELS / "kmeans", north.runs / "1/model")
    plan = consortium.plan(study.hub.path, {"init": model_digest(north.runs / "1/model").upper()}, CLASSES)
    assert plan == consortium.plan(study.hub.path, {"init": str(MODELS / "kmeans")}, CLASSES)

    site.approve(north.path, study.hub.plan_file, plan.fingerprint)
    shutil.rmtree(north.runs)
    settings = own_settings(north, plan, {}, north.runs)
    assert (model_digest(Path(settings.init)), settings.segmenter) == (plan.init, "auto")

    for model, problem in {None: "no run left it", MODELS / "mf_scan": "is another"}.items():
        with pytest.raises(ModelError, match=problem):
            site.approve(south.path, study.hub.plan_file, plan.fingerprint, model=model)
    assert not south.plan_file.exists()
    site.approve(south.path, study.hub.plan_file, plan.fingerprint, model=MODELS / "kmeans")

    shutil.copy(MODELS / "mf_scan/flow.safetensors", Path(settings.init, "scale.safetensors"))
    with pytest.raises(ModelError, match="Approve the plan again"):
        own_settings(north, plan, {}, north.runs)
    assert readiness_of(north, plan.fingerprint)[0] is Readiness.OTHER_PLAN
    site.approve(north.path, study.hub.plan_file, plan.fingerprint, model=MODELS / "kmeans")
    assert own_settings(north, plan, {}, north.runs) == settings


def test_an_evaluation_is_not_planned_without_its_model(study):
    with pytest.raises(SettingsError, match="`init`"):
        consortium.plan(study.hub.path, {"task": "evaluate"})


def test_a_plan_cannot_name_a_folder_at_a_site(study):
    plan = consortium.plan(study.hub.path, {"init": "0" * 64}, CLASSES)
    documents.write(study.hub.plan_file, plan.model_copy(update={"settings": plan.settings | {"init": "../runs"}}))
    with pytest.raises(DeploymentError, match="no path"):
        study.approve("north")
