import shutil
from pathlib import Path

import highdicom
import nibabel
import numpy as np
import pytest
from pydicom import Dataset, uid
from pydicom.sr.codedict import codes

from flwr_cardio.api.segment import segment
from flwr_cardio.data.cohort import open_cohort
from flwr_cardio.data.readers import nifti
from flwr_cardio.data.readers.options import ReadingOptions
from flwr_cardio.errors import DataError, OutputError, SettingsError
from tools.support.exports import cine_datasets, save

BLANK = ("PatientName", "PatientBirthDate", "PatientSex", "StudyID", "StudyTime", "AccessionNumber")


@pytest.fixture
def export(tmp_path, pixels):
    datasets = cine_datasets(pixels(), **dict.fromkeys(BLANK, ""))
    save(datasets, tmp_path / "export")
    (case,) = open_cohort(tmp_path / "export").cases
    return datasets, case, case.source.read()


@pytest.fixture
def masks(pixels):
    """Frames 2 and 7 are annotated."""
    return (pixels(seed=9) % 4).astype(np.uint8) * np.isin(np.arange(10), (2, 7))[:, None, None, None]


def contours(folder, label_map=""):
    (case,) = open_cohort(folder / "export", ReadingOptions.parse(masks=folder, label_map=label_map)).cases
    return case.source.read().masks


def assert_same(found, masks):
    assert list(found) == [2, 7]
    assert np.array_equal(list(found.values()), masks[[2, 7]])


def test_what_segment_writes_is_read_back_and_is_no_study(tmp_path, export, masks):
    study = export[2]
    assert contours(tmp_path) == {}
    nifti.write_masks(tmp_path / "masks/P1.nii.gz", masks, study)
    assert_same(contours(tmp_path), masks)
    assert [case.id for case in open_cohort(tmp_path).cases] == ["P1"]


def test_frames_saved_in_another_orientation_with_other_values(tmp_path, export, masks, only_study):
    for frame in (2, 7):
        image = nibabel.Nifti1Image(np.array([0, 30, 20, 10], np.uint8)[masks[frame]].T, export[2].affine)
        image.as_reoriented([[2, 1], [0, -1], [1, -1]]).to_filename(tmp_path / f"P1_frame{frame + 1:02}.nii")
    options = ReadingOptions.parse(masks=tmp_path, label_map="LV=10, 20:myocardium rv:30")
    assert_same(only_study(tmp_path / "export", options).masks, masks)
    with pytest.raises(DataError, match="Give a label map"):
        only_study(tmp_path / "export", ReadingOptions(masks=tmp_path))


def test_a_mask_from_elsewhere_in_the_patient_is_refused(tmp_path, export, masks):
    study = export[2]
    nibabel.Nifti1Image(masks.T, study.affine + np.eye(4, k=3) * 20).to_filename(tmp_path / "P1.nii")
    with pytest.raises(DataError, match="cine's grid"):
        contours(tmp_path)


def test_swapped_ventricles_are_noticed(tmp_path, export):
    study = export[2]
    mask = np.zeros(study.images.shape, np.uint8)
    mask[..., 1:5, 1:5], mask[..., 2:4, 2:4], mask[..., 5:7, 1:5] = 2, 1, 3
    nifti.write_masks(tmp_path / "P1.nii.gz", mask, study)
    with pytest.raises(DataError, match="surrounds value 1"):
        contours(tmp_path)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["BINARY", "FRACTIONAL", "LABELMAP"])
@pytest.mark.parametrize("names", ["RV cavity,LV myocardium,Left ventricle", "one,two,three", "RV,Myo,Blood pool"])
def test_dicom_segmentations(tmp_path, export, masks, only_study, kind, names):
    datasets, names = export[0], names.split(",")
    tissue = codes.SCT.Tissue
    segments = [highdicom.seg.SegmentDescription(n + 1, name, tissue, tissue, "MANUAL") for n, name in enumerate(names)]
    for frame in (2, 7):
        made = highdicom.seg.Segmentation(
            datasets[frame::10], masks[frame], kind, segments, uid.generate_uid(), 9, uid.generate_uid(), 1, *"abcd"
        )
        made.save_as(tmp_path / f"export/seg{frame}")
    if names[2] != "Left ventricle":
        assert "label map" in only_study(tmp_path / "export").warnings[0]
        assert_same(contours(tmp_path, "rv:1 myo:2 lv:3"), masks)
    else:
        assert_same(only_study(tmp_path / "export").masks, masks)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("phases", [lambda index: range(10), lambda index: [index]], ids=["all", "any"])
def test_a_segmentation_that_does_not_tell_its_phase_is_not_used(tmp_path, export, masks, only_study, phases):
    datasets, tissue = export[0], codes.SCT.Tissue
    segment = highdicom.seg.SegmentDescription(1, "LV", tissue, tissue, "MANUAL")
    made = highdicom.seg.Segmentation(
        datasets[2::10], masks[2] == 3, "BINARY", [segment], uid.generate_uid(), 9, uid.generate_uid(), 1, *"abcd"
    )
    slices = {dataset.SOPInstanceUID: number // 10 for number, dataset in enumerate(datasets)}
    for item in made.PerFrameFunctionalGroupsSequence:
        sources = item.DerivationImageSequence[0].SourceImageSequence
        index = slices[sources.pop().ReferencedSOPInstanceUID]
        for frame in phases(index):
            sources.append(Dataset())
            sources[-1].ReferencedSOPInstanceUID = datasets[10 * index + frame].SOPInstanceUID
    made.save_as(tmp_path / "export/seg")
    study = only_study(tmp_path / "export")
    assert (study.masks, "which phase" in study.warnings[0]) == ({}, True)
    with pytest.raises(DataError, match="which phase"):
        contours(tmp_path)


def test_a_mask_of_a_drifting_stack_has_right_angles_and_is_read_back(tmp_path, pixels, masks, only_study):
    datasets = cine_datasets(pixels())
    for number, dataset in enumerate(datasets):
        drift = np.multiply(dataset.ImageOrientationPatient[:3], 0.5 * (number // 10))
        dataset.ImagePositionPatient = (dataset.ImagePositionPatient + drift).round(4).tolist()
    save(datasets, tmp_path / "export")
    nifti.write_masks(tmp_path / "P1.nii.gz", masks, only_study(tmp_path / "export"))
    written = nibabel.load(tmp_path / "P1.nii.gz")
    axes = written.affine[:3, :3]
    np.testing.assert_allclose(axes.T @ axes, np.diag([1.25, 1.5, 8]) ** 2, atol=1e-3)
    np.testing.assert_allclose(written.get_qform(coded=True)[0], written.affine, atol=1e-4)
    assert_same(contours(tmp_path), masks)


def test_a_mask_follows_an_examination_out_of_its_export(tmp_path, pixels, masks):
    for seed in range(2):
        save(cine_datasets(pixels(seed=seed), "000000"), tmp_path / f"all/person{seed}/DICOM")
    for case in open_cohort(tmp_path / "all").cases:
        nifti.write_masks(tmp_path / f"masks/{case.id}.nii.gz", masks, case.source.read())
    copy = shutil.copytree(tmp_path / "all/person1", tmp_path / "desk/person1")
    cohort = open_cohort(copy, ReadingOptions(masks=tmp_path / "masks"))
    assert_same(cohort.cases[0].source.read().masks, masks)
    assert cohort.warnings == ["Masks that match no study's id or images: person0.nii.gz."]


def test_a_mask_of_ones_is_not_taken_for_the_right_ventricle(tmp_path, export, masks):
    nifti.write_masks(tmp_path / "P1.nii.gz", (masks == 3).astype(np.uint8), export[2])
    with pytest.raises(DataError, match="only the value 1"):
        contours(tmp_path)
    assert_same(contours(tmp_path, "lv:1"), 3 * (masks == 3))


@pytest.mark.parametrize("typed", [{"label_map": "lv:1 rv:1"}, {"label_map": "aorta:1"}, {"spacing": "1,4x1,4x8"}])
def test_mistyped_options_are_refused(typed):
    with pytest.raises(SettingsError, match="as in"):
        ReadingOptions.parse(**typed)


def test_segment_overwrites_its_own_masks_but_never_the_cine(tmp_path, cohort_folder):
    cine = tmp_path / "scan.nii.gz"
    cine.write_bytes(content := (cohort_folder / "patient000/patient000_4d.nii.gz").read_bytes())
    assert segment(tmp_path, tmp_path / "out") == segment(tmp_path, tmp_path / "out")
    with pytest.raises(OutputError, match="not written by"):
        segment(tmp_path, tmp_path)
    assert cine.read_bytes() == content


@pytest.fixture
def patient(tmp_path, cohort_folder):
    return shutil.copytree(cohort_folder / "patient000", tmp_path / "patient000")


def test_segment_never_overwrites_a_corrected_mask(tmp_path, patient, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (file,) = segment(patient, Path("~/masks"))
    assert file.parent == tmp_path / "masks"
    image = nibabel.load(file)
    voxels = np.asarray(image.dataobj).copy()
    voxels[0, 0, 0, 0] = 3
    nibabel.Nifti1Image(voxels, image.affine, image.header).to_filename(file)
    corrected = file.read_bytes()
    with pytest.raises(OutputError, match="edited since: patient000"):
        segment(patient, file.parent)
    assert file.read_bytes() == corrected


def test_masks_written_beside_the_cine_leave_it_its_reference_contours(patient, only_study):
    before = only_study(patient)
    nifti.write_masks(patient / "patient000.nii.gz", np.ones(before.images.shape, np.uint8), before)
    assert list(only_study(patient).masks) == list(before.masks) != []


def test_a_damaged_reference_mask_does_not_stop_segment(tmp_path, patient):
    min(patient.glob("*_gt.nii.gz")).write_bytes(b"damaged")
    assert segment(patient, tmp_path / "out") == [tmp_path / "out/patient000.nii.gz"]
