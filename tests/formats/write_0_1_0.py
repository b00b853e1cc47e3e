"""Writes the folder `0.1.0`: a small synthetic example of all that this release stores, and its answers from each.

It runs under that release alone: `PYTHONPATH=CHECKOUT_OF_0.1.0 python write_0_1_0.py NEW_FOLDER`.
The keys in it protect nothing.
"""

# It imports the modules of 0.1.0, which the sorter cannot place.
import json
import shutil
import sys
import tempfile
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path

import nibabel
import numpy as np
from flwr.app import Array, ArrayRecord
from flwr_cardio.anonymize.secret import Secret
from flwr_cardio.api.coronary_surrogate import write_anatomies
from flwr_cardio.api.population import write_population
from flwr_cardio.deployment.runs import runs_in
from flwr_cardio.federation.checkpoint import save_arrays
from flwr_cardio.federation.member import MODEL

from flwr_cardio import __version__
from flwr_cardio.api import consortium, site
from flwr_cardio.api.encrypt import encrypt
from flwr_cardio.api.export import export
from flwr_cardio.api.predict import predict
from flwr_cardio.api.predict_table import predict_table
from flwr_cardio.api.simulate import simulate
from flwr_cardio.api.study_keys import keygen
from flwr_cardio.data import phantom
from flwr_cardio.data.tables.synthetic import synthetic_table
from flwr_cardio.models.files import fingerprint
from flwr_cardio.privacy.ledger import Ledger
from flwr_cardio.settings import Settings
from tests.deployment.conftest import Study

CINE = {"data.patients": 15, "sites": 2, "rounds": 10, "lstm.hidden": 4}
TABLE = {"task": "table", "table.rows": 300, "sites": 2, "rounds": 10, "table.hidden": 4}
MLP = TABLE | {"model": "mlp"}
SURROGATE = MLP | {"table.activation": "silu", "table.ridge": 0}


class PowerCut(BaseException):
    pass


def write_study(folder, images, spacing):
    folder.mkdir(parents=True)
    affine = np.diag([spacing.column, spacing.row, spacing.slices[0], 1])
    nibabel.save(nibabel.Nifti1Image(images.T.astype(np.uint8), affine), folder / f"{folder.name}_4d.nii.gz")
    (folder / "Info.cfg").write_text("Group: NOR\nHeight: 172\nWeight: 70\n")


def write_inputs(out):
    coarse = {"pixel_mm": 2.5, "rows": 72, "columns": 72, "frames": 10, "blood_level": 60, "noise": 0.015}
    study = phantom.PhantomSource(phantom.draw_patient(7, 3), replace(phantom.draw_scanner(7, 0), **coarse)).read()
    write_study(out / "study/patient001", study.images, study.spacing)
    write_study(out / "patch/patient002", study.images[:4, :3, 28:44, 28:44], study.spacing)
    synthetic_table(5, seed=1).to_csv(out / "clinic.csv", index=False)


def write_models(out, scratch):
    (out / "models").mkdir()
    answers = {}

    def train(name, settings, inputs):
        run = simulate(Settings().replace(settings | {"out": str(scratch / name)})).folder
        model = shutil.copytree(run / "model", out / "models" / name)
        predictions = (predict_table if inputs.endswith(".csv") else predict)(out / "inputs" / inputs, model)
        answers[name] = {"inputs": inputs, "fingerprint": fingerprint(model), "answers": list(map(asdict, predictions))}

    train("kmeans", CINE, "study")
    train("lstm", CINE | {"model": "lstm", "anonymity.k": 0, "imaging.equalise": False}, "study")
    train("mf_scan", CINE | {"model": "mf_scan"}, "study")
    train("unet", CINE | {"segmenter": "unet", "unet.rounds": 12}, "study")
    train("logistic", TABLE, "clinic.csv")
    train(
        "private", MLP | {"dp.epsilon": 2, "dp.secure": True, "dp.ledger": str(scratch), "dp.budget": 5}, "clinic.csv"
    )
    train("regression", TABLE | {"table.targets": "pressure"}, "clinic.csv")
    for name, write, more in (
        ("coronary", write_anatomies, {}),
        ("circulation", write_population, {"table.whiten": 1}),
    ):
        rows, schema = write(scratch / f"{name}-rows", 200)
        (out / "inputs" / f"{name}.csv").write_text("".join(rows.read_text().splitlines(keepends=True)[:4]))
        train(name, SURROGATE | more | {"data.path": str(rows), "table.schema": str(schema)}, f"{name}.csv")
    for name in ("mf_scan", "logistic"):
        export(out / "models" / name, out / "exports" / name)
    save_arrays(ArrayRecord({"z": Array(np.eye(2)), "a": Array(np.arange(3))}), out / "plugin.safetensors")
    shutil.copy(scratch / "site-1.sqlite", out / "ledger.sqlite")
    return answers


def write_secrets(out):
    key, secret = keygen(out / "hospital.key", 2048), Secret.at(out / "secret", outside=out / "none")
    (file,) = encrypt(out / "inputs/patch", out / "encrypted", key=out / "hospital.key").written.values()
    file.rename(file.with_stem("study"))
    return {
        "key": key.fingerprint,
        "secret": [secret.pseudonym("patient001"), secret.uid("1.2.3"), secret.days_back("patient001")],
    }


def write_consortium(out, scratch):
    """One private run is finished, and a second is cut off in its third round."""

    def cut(name, message, deliver):
        reply = deliver(message)
        if (name, study.round_of(message)) == ("west", 3):
            raise PowerCut
        return reply

    scratch.mkdir()
    study, plans = Study(scratch, budget=8.0), {}
    for name, folder in study.sites.items():
        (scratch / f"{name}.csv").rename(folder.path / f"{name}.csv")
        folder.policy_file.write_text(folder.policy_file.read_text().replace(f"{scratch}/", ""))
    (out / "plans").mkdir()
    for name in ("auto", "unet"):
        settings = {"segmenter": name, "dp.epsilon": 2}
        plans[name] = consortium.plan(study.hub.path, settings, ["DCM", "NOR"], {"rounds": (1, 100)}).fingerprint
        shutil.copy(study.hub.plan_file, out / "plans" / f"{name}.json")
    study.agree({"dp.epsilon": 2}).run()
    with suppress(PowerCut):
        study.run(meddle=cut)

    north, remade = study.sites["north"], ("service", "cache", "report.html", "metrics.json", ".lock")
    finished, stopped = runs_in(north.runs)
    (finished.folder / "state").unlink()
    for folder in (north, study.hub):
        shutil.copytree(folder.path, out / folder.path.name, ignore=shutil.ignore_patterns(*remade))
    for file in (out / "hub/runs" / finished.name).iterdir():
        if file.name != "run.json":
            file.unlink()
    audit = site.audit(north.path)
    return {
        "plans": plans,
        "plan": study.hub.plan().fingerprint,
        "members": {member.name: member.fingerprint for member in study.hub.plan().members},
        "audit": {"entries": len(audit.entries), "head": audit.head},
        "spent": site.status(north.path).budget["spent"],
        "runs": [finished.name, stopped.name],
        "checkpoint": {name: array.numpy().tolist() for name, array in stopped.load()[MODEL].items()},
    }


def main(out):
    assert __version__ == "0.1.0"
    write_inputs(out / "inputs")
    with tempfile.TemporaryDirectory() as scratch:
        expected = {
            **write_secrets(out),
            **write_consortium(out, Path(scratch, "consortium")),
            "models": write_models(out, Path(scratch)),
            "ledger": Ledger(path=out / "ledger.sqlite", epsilon=5, delta=1e-5).spent(),
        }
    (out / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
