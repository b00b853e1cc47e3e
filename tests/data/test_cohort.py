import shutil
from pathlib import Path

import nibabel
import numpy as np
import pytest

from flwr_cardio.data.cohort import open_cohort
from flwr_cardio.data.readers import nifti
from flwr_cardio.data.readers.options import ReadingOptions
from flwr_cardio.data.study import Spacing
from flwr_cardio.errors import DataError


def save(path, array, sizes=(1.5, 1.25, 8.0)):
    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.save(nibabel.Nifti1Image(array, np.diag([*sizes, 1])), path)
    return path


@pytest.fixture
def cine():
    """(column, row, slice, frame)"""
    return np.random.default_rng(0).integers(0, 900, (12, 10, 4, 6)).astype(np.int16)


def test_an_acdc_folder_gives_pixels_masks_label_and_body_size(tmp_path, cine):
    folder = tmp_path / "patient007"
    mask = (cine[..., 0] % 4).astype(np.uint8)
    save(folder / "patient007_4d.nii.gz", cine)
    save(folder / "patient007_frame03.nii.gz", cine[..., 2])
    save(folder / "patient007_frame03_gt.nii.gz", mask)
    (folder / "Info.cfg").write_bytes(b"\xef\xbb\xbfED: 3\r\ngroup : HCM\r\n\r\nHeight: 180,0\r\nWeight: 80\r\n")

    cohort = open_cohort(tmp_path)
    (case,) = cohort.cases
    study = case.source.read()
    assert (case.id, case.label, case.covariates.body_surface_m2, cohort.skipped) == ("patient007", "HCM", 2.0, [])
    assert (study.spacing.column, study.spacing.row, study.spacing.slices) == (1.5, 1.25, (8.0,) * 4)
    assert np.array_equal(study.images, cine.T)
    assert list(study.masks) == [2]
    assert np.array_equal(study.masks[2], mask.T)
    assert open_cohort(folder).cases == open_cohort(folder / "patient007_4d.nii.gz").cases == [case]


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1), (0, 2, 1)])
def test_slices_are_found_on_any_axis_and_masks_go_back_in_that_order(tmp_path, cine, order):
    stored = cine.transpose(*order, 3)
    path = save(tmp_path / "scan.nii", stored, np.take([1.5, 1.25, 8.0], order))
    study = open_cohort(path).cases[0].source.read()
    assert np.array_equal(study.images, cine.T)

    nifti.write_masks(tmp_path / "masks.nii.gz", (study.images % 4).astype(np.uint8), study)
    written = nibabel.load(tmp_path / "masks.nii.gz")
    assert np.array_equal(written.dataobj, stored % 4)
    assert np.array_equal(written.affine, nibabel.load(path).affine)


def test_metres_become_millimetres(tmp_path, cine):
    image = nibabel.Nifti1Image(cine, np.diag([0.002, 0.002, 0.01, 1]))
    image.header.set_xyzt_units("meter")
    nibabel.save(image, tmp_path / "scan.nii")
    assert open_cohort(tmp_path).cases[0].source.read().spacing.row == pytest.approx(2)


def test_studies_of_one_name_get_different_ids(tmp_path, cine):
    save(tmp_path / "a/cine.nii", cine)
    save(tmp_path / "b/cine.nii", cine + 1)
    cases = open_cohort(tmp_path).cases
    assert len({case.id for case in cases}) == len({case.patient for case in cases}) == 2


def test_the_fingerprint_follows_content_and_not_place(tmp_path, cine):
    shutil.copy(save(tmp_path / "a.nii", cine), tmp_path / "b.nii")
    save(tmp_path / "c.nii", cine + 1)
    a, b, c = (case.source.fingerprint() for case in open_cohort(tmp_path).cases)
    assert a == b != c


def test_a_bad_file_is_set_aside_with_its_reason(tmp_path, cine):
    save(tmp_path / "good.nii.gz", cine)
    save(tmp_path / "still.nii.gz", cine[..., 0])
    (tmp_path / "broken.nii.gz").write_bytes(b"not an image")
    cohort = open_cohort(tmp_path)
    assert [case.id for case in cohort.cases] == ["good"]
    assert ["damaged" in item.reason for item in cohort.skipped] == [True, False]
    assert "not a cine" in cohort.skipped[1].reason


def test_a_truncated_file_fails_when_read(tmp_path):
    path = save(tmp_path / "scan.nii.gz", np.random.default_rng(0).random((64, 64, 4, 6), np.float32))
    path.write_bytes(path.read_bytes()[:-5000])
    with pytest.raises(DataError, match=r"scan\.nii\.gz is damaged"):
        open_cohort(path).cases[0].source.read()


def test_a_header_that_claims_too_many_voxels_is_refused_unread(tmp_path):
    header = nibabel.Nifti1Header()
    header.set_data_shape((30_000, 30_000, 10, 30))
    (tmp_path / "huge.nii").write_bytes(header.binaryblock + bytes(4))
    with pytest.raises(DataError, match="over the limit"):
        open_cohort(tmp_path)


@pytest.mark.parametrize(("name", "message"), [(".", "holds no cine study"), ("absent", "does not exist")])
def test_nothing_to_read_is_an_error(tmp_path, name, message):
    with pytest.raises(DataError, match=message):
        open_cohort(tmp_path / name)


def test_a_sheared_sform_without_a_qform_is_read(tmp_path, cine, only_study):
    sheared = np.array([[1.5, 0.002, 0.3, -9], [0, 1.25, 0, 4], [0.001, 0, 8, 2], [0, 0, 0, 1]])
    image = nibabel.Nifti1Image(cine, sheared)
    image.set_qform(None, code=0)
    image.to_filename(tmp_path / "scan.nii.gz")
    study = only_study(tmp_path)
    assert np.array_equal(study.images, cine.T)
    assert (study.spacing.column, study.spacing.row) == pytest.approx((1.5, 1.25), abs=1e-3)


def test_a_zipped_cine_with_a_4d_mask_and_a_long_axis_view(tmp_path, cine):
    save(tmp_path / "p/A1_sa.nii.gz", cine)
    save(tmp_path / "p/A1_sa_gt.nii.gz", cine % 4 * (np.arange(6) == 2).astype(np.int16))
    save(tmp_path / "p/A1_la_4ch.nii.gz", cine[:, :, :1])
    cohort = open_cohort(Path(shutil.make_archive(tmp_path / "export", "zip", tmp_path / "p")))
    (case,) = cohort.cases
    assert np.array_equal(case.source.read().masks[2], cine.T[2] % 4)
    assert [(Path(i.path).name, "long-axis" in i.reason) for i in cohort.set_aside] == [("A1_la_4ch.nii.gz", True)]
    assert (case.id, case.patient, cohort.skipped) == ("A1_sa", "A1", [])


@pytest.mark.parametrize(
    ("height", "surface", "warned"),
    [
        *[(typed, 2.0, False) for typed in ("1.80", "180 cm", "1,8 m")],
        *[(typed, None, False) for typed in ("nan", "NA", "")],
        *[(typed, None, True) for typed in ("-1", "0", "inf", "71", "tall")],
    ],
)
def test_a_typed_height_gives_the_right_body_size_or_none(tmp_path, cine, height, surface, warned):
    save(tmp_path / "p/p_4d.nii", cine)
    (tmp_path / "p/Info.cfg").write_text(f"Group: NA\nHeight: {height}\nWeight: 80\n")
    (case,) = open_cohort(tmp_path).cases
    assert (case.label, case.covariates.body_surface_m2, bool(case.warnings)) == (None, surface, warned)


def test_a_class_has_one_spelling_and_linked_folders_are_followed_once(tmp_path, cine):
    (tmp_path / "cohort").mkdir()
    for name, group in zip("abc", ["dcm", "DCM", "DCM"], strict=True):
        save(tmp_path / name / "cine.nii", cine).with_name("Info.cfg").write_text(f"Group: {group}")
        (tmp_path / "cohort" / name).symlink_to(tmp_path / name)
    (tmp_path / "a/loop").symlink_to(tmp_path / "cohort")
    (tmp_path / "cohort/d").symlink_to(tmp_path / "a")
    cohort = open_cohort(tmp_path / "cohort")
    assert [(case.id, case.label) for case in cohort.cases] == [("a", "DCM"), ("b", "DCM"), ("c", "DCM")]
    assert [(Path(item.path).name, "same folder" in item.reason) for item in cohort.skipped] == [("d", True)]


def test_a_file_saved_without_its_spacing_is_not_measured_in_millimetres(tmp_path, cine, only_study):
    save(tmp_path / "scan.nii", cine, (1, 1, 1))
    with pytest.raises(DataError, match="--spacing"):
        only_study(tmp_path)
    assert only_study(tmp_path, ReadingOptions.parse(spacing="1.25x1.5x8")).spacing == Spacing(1.25, 1.5, (8,) * 4)


def test_masks_and_complex_images_are_no_cines(tmp_path, cine, only_study):
    with pytest.raises(DataError, match="holds masks"):
        only_study(save(tmp_path / "saved_by_an_editor.nii", cine % 4))
    with pytest.raises(DataError, match="complex"):
        only_study(save(tmp_path / "raw.nii", cine.astype(np.complex64)))
