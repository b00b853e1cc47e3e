import json
import shutil

from flwr_cardio.api import consortium
from tools.support.consortium import NAMES


def test_sites_learn_a_number_from_their_own_sheets_by_the_plans_ranges(new_study, cohort_folder, tmp_path):
    study = new_study(0)
    for first, name in enumerate(NAMES[:3]):
        patients = sorted(cohort_folder.iterdir())[first::3]
        for patient in patients:
            shutil.copytree(patient, tmp_path / f"{name}-studies" / patient.name)
        rows = [f"{patient.name};{30 + 7 * n},5;{'ab'[n % 2]}" for n, patient in enumerate(patients)]
        (tmp_path / f"{name}-studies/labels.csv").write_text("\n".join(["Patient;LV EF;Drug", *rows]))
        study.join(name, data={"path": tmp_path / f"{name}-studies"})
    study.schema.write_text(
        json.dumps({"targets": {"lvef": {"range": [5, 85]}}, "columns": {"drug": {"categories": ["a", "b"]}}})
    )
    data = {"data.target": "lvef", "data.covariates": "drug", "data.schema": str(study.schema)}
    consortium.plan(study.hub.path, data | {"segmenter": "contours", "rounds": 2})
    record = study.approve().run()
    card = json.loads(study.model(record)["model.json"])
    assert (len(record.finished_at), card["calibration"]["patients"]) == (3, 3)
    assert (list(card["sheet"]["targets"]), list(card["sheet"]["columns"])) == (["lvef"], ["drug"])
