import json

import nibabel
import numpy as np
import pytest

from flwr_cardio.api.inspect import inspect
from flwr_cardio.data.readers.dicom.source import DicomSource
from flwr_cardio.errors import LeakError, OutputError
from flwr_cardio.settings import Settings
from flwr_cardio.tasks.registry import deal_cohort
from tools.support.exports import cine_datasets, save


@pytest.fixture
def export(tmp_path, pixels):
    """Ten patients. Field strength follows the label, and the scanner does not."""
    for n in range(10):
        settings = {"MagneticFieldStrength": 1.5 * (1 + n % 2), "Manufacturer": "AB"[n // 5]}
        save(cine_datasets(pixels(3, 2, n), f"P{n}", **settings), tmp_path / f"export/{['NOR', 'DCM'][n % 2]}/{n}")
    return tmp_path / "export"


def deal(folder, **changes):
    return deal_cohort(Settings().replace({"data.path": str(folder), "data.cache": f"{folder}-cache", **changes}), 2)


def test_only_the_setting_that_predicts_the_label_is_named(export):
    _, confounder = inspect(export).warnings
    assert "field strength predicts the label" in confounder


def test_one_flipped_image_in_another_format_is_a_leak(export, pixels):
    images = pixels(3, 2, seed=99).astype(np.float32)
    images[2, 0] = pixels(3, 2, seed=0)[1, 1, ::-1]
    nibabel.Nifti1Image(images.T, np.diag([1, 1, 8, 1])).to_filename(export / "DCM/other.nii.gz")
    found = inspect(export)
    assert "in P0 and other, under two patients and two labels" in found.warnings[1]
    assert [study.id for study in found.studies if found.warnings[1] in study.warnings] == ["P0", "other"]
    with pytest.raises(LeakError, match=r"P0 \(NOR\) and other \(DCM\)") as caught:
        deal(export)
    assert "P0" not in caught.value.public


def test_copies_under_other_names_are_never_on_both_sides(export, pixels):
    for name in ("Q", "R"):
        save(cine_datasets(pixels(3, 2, 0), name), export / "NOR" / name)
    for seed in range(5):
        site = deal(export, seed=seed)[0]
        assert site.folds["P0"] == site.folds["Q"] == site.folds["R"]
        assert "P0 and Q, Q and R" in site.warnings[-1]
    with pytest.raises(LeakError, match="Too few others remain"):
        deal(export, folds=12)


def test_blank_images_are_no_leak_and_a_second_check_reads_no_pixels(export, pixels, monkeypatch):
    for n in (10, 11):
        save(cine_datasets(pixels(3, 2, n) * np.array([0, 1])[:, None, None], f"P{n}"), export / f"NOR/{n}")
    first = deal(export)
    monkeypatch.delattr(DicomSource, "read")
    assert deal(export) == first


def test_examinations_of_unknown_people_are_not_trained_on(export, pixels):
    for seed in (20, 21):
        save(cine_datasets(pixels(3, 2, seed), "ANONYMOUS"), export / "DCM/pile")
    assert sum("placeholder" in " ".join(study.warnings) for study in inspect(export).studies) == 2
    with pytest.raises(LeakError, match="placeholder"):
        deal(export)


def test_the_split_seed_alone_fixes_the_folds(export):
    def folds(seed, split_seed):
        return deal(export, seed=seed, **{"data.split_seed": split_seed})[0].folds

    assert folds(1, 5) == folds(2, 5) == folds(5, -1) != folds(1, -1)


def test_the_command_prints_json_and_writes_a_contact_sheet(command, export, pixels, tmp_path):
    save(cine_datasets(pixels(3, 2, 30), "<b>x"), export / "HCM/10")
    (export / "notes.txt").write_text("stray")
    result = command("inspect", export, "--json", "--report", tmp_path / "sheet.html")
    found = json.loads(result.stdout)
    assert found["studies"][0].keys() >= {"id", "patient", "label", "slices", "frames", "warnings"}
    assert [item["path"] for item in found["skipped"]] == [str(export / "notes.txt")]
    assert "Too few patients in a class to test it in each of 5 folds: HCM has 1." in result.stderr
    page = (tmp_path / "sheet.html").read_text()
    assert (page.count("data:image/jpeg"), "&lt;b&gt;x" in page, "<b>x" in page) == (22, True, False)


def test_a_contact_sheet_replaces_only_its_like(export, tmp_path):
    page = tmp_path / "sheet.html"
    inspect(export / "NOR/0", report=page)
    inspect(export / "NOR/2", report=page)
    assert "<h2>P2</h2>" in page.read_text()
    page.write_text("notes")
    with pytest.raises(OutputError, match="no contact sheet"):
        inspect(export, report=page)
    assert page.read_text() == "notes"
