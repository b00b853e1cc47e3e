import json
import shutil
import subprocess
import sys

import nibabel
import numpy as np
import pytest


@pytest.fixture(scope="module")
def trained(command, cohort_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("working")
    result = command("simulate", f"data.path={cohort_folder}", "rounds=3", "sites=2", cwd=folder)
    assert result.returncode == 0, result.stderr
    (out,) = folder.glob("outputs/*")
    assert str(out / "report.html") in result.stdout
    return out


def test_simulate_writes_a_model_a_report_and_metrics(trained):
    written = {"figures", "metrics.json", "model", "predictions", "report.html", "tables", "trained-on.safetensors"}
    assert {file.name for file in trained.iterdir()} == written
    assert sorted(file.name for file in (trained / "model").iterdir()) == [
        "diagnosis.safetensors",
        "flow.safetensors",
        "model-card.html",
        "model.json",
        "scale.safetensors",
        "segmenter.safetensors",
    ]
    metrics = json.loads((trained / "metrics.json").read_text())
    assert metrics.keys() >= {"accuracy", "precision", "recall", "f1", "auc", "confusion"}


def test_predict_needs_no_annotation(command, trained, cohort_folder, tmp_path):
    shutil.copytree(cohort_folder / "patient001", tmp_path / "all/patient001")
    bare = shutil.copytree(tmp_path / "all/patient001", tmp_path / "all/bare", ignore=shutil.ignore_patterns("*_gt*"))
    (bare / "Info.cfg").write_text((bare / "Info.cfg").read_text().split("\n", 1)[1])
    first, second = json.loads(command("predict", tmp_path / "all", "--model", trained / "model", "--json").stdout)
    assert (first["id"], second["id"]) == ("bare", "patient001")
    assert first["probabilities"] == second["probabilities"]
    assert sum(first["probabilities"].values()) == pytest.approx(1)
    assert first["label"] == max(first["probabilities"], key=first["probabilities"].get)


def test_segment_writes_masks_on_the_studys_grid(command, cohort_folder, tmp_path):
    folder = cohort_folder / "patient000"
    assert command("segment", folder, "--out", tmp_path).stdout.split() == [str(tmp_path / "patient000.nii.gz")]
    masks, cine = nibabel.load(tmp_path / "patient000.nii.gz"), nibabel.load(folder / "patient000_4d.nii.gz")
    assert masks.shape == cine.shape
    assert np.array_equal(masks.affine, cine.affine)
    reference = min(folder.glob("*_gt.nii.gz"))
    found = np.asarray(masks.dataobj)[..., int(reference.name.split("frame")[1][:2]) - 1] == 3
    truth = np.asarray(nibabel.load(reference).dataobj) == 3
    assert 2 * (found & truth).sum() / (found.sum() + truth.sum()) > 0.8


def test_inspect_lists_studies(command, cohort_folder):
    (study,) = json.loads(command("inspect", cohort_folder / "patient002", "--json").stdout)["studies"]
    shape = nibabel.load(cohort_folder / "patient002/patient002_4d.nii.gz").shape
    assert (study["id"], study["slices"], study["frames"]) == ("patient002", *shape[2:])


@pytest.fixture(scope="module")
def bad_input(tmp_path_factory):
    root = tmp_path_factory.mktemp("bad")
    for name in ("empty", "corrupt", "still"):
        (root / name).mkdir()
    (root / "corrupt/scan.nii.gz").write_bytes(b"\x1f\x8b nonsense")
    nibabel.save(nibabel.Nifti1Image(np.ones((8, 8, 4), np.int16), np.eye(4)), root / "still/scan.nii.gz")
    return root


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("simulate data.path=empty", "holds no cine study"),
        ("segment corrupt --out masks", "scan.nii.gz is damaged"),
        ("inspect still", "8 x 8 x 4, so it is not a cine"),
        ("predict still --model empty", "holds no model.json"),
        ("simulate data.path=~/Zürich(1)", "/Zürich(1) does not exist"),
        ("simulate data.path=2024_10", "/2024_10 does not exist"),
        ("simulate ronds=3", "Did you mean `rounds`?"),
        ("simulate +epochs=3", "Did you mean `train.epochs`?"),
        ("simulate encryption=rot13", "`encryption=rot13`: Input should be 'ckks'"),
        ("simulate rounds=0", "greater than or equal to 1"),
        ("simulate lstm.segments=3", "must divide"),
        ("simulate rounds", "key=value"),
        ("simulate seed=1,2", "--multirun"),
        ("simulate preset=papr", "paper"),
    ],
)
def test_a_failure_is_one_clear_message(command, bad_input, arguments, message):
    result = command(*arguments.split(), cwd=bad_input)
    assert (result.returncode, result.stdout) == (1, "")
    assert message in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize("module", ["flwr_cardio.cli.main", "flwr_cardio.federation.server_app"])
def test_help_and_the_server_import_no_torch(module):
    assert subprocess.call([sys.executable, "-c", f"import sys, {module}; sys.exit('torch' in sys.modules)"]) == 0


def test_diagnosing_imports_nothing_that_only_other_work_needs():
    slow = {"tenseal", "pandas", "matplotlib", "flwr", "scipy.fft", "scipy.signal", "scipy.stats"}
    script = f"import sys, flwr_cardio.cli.main, flwr_cardio.diagnosis.prediction; print(*{slow} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == []
