"""Pairs of phases, the folders of public data sets, and voxel sizes."""

import json
from dataclasses import replace

import nibabel
import numpy as np
import pytest

from flwr_cardio.data.cohort import open_cohort
from flwr_cardio.data.readers import nifti
from flwr_cardio.data.readers.nifti.extension import CineFacts
from flwr_cardio.data.readers.options import ReadingOptions
from flwr_cardio.data.readers.record import Record
from flwr_cardio.data.study import Spacing
from flwr_cardio.errors import DataError, SettingsError

# To RAS. The slices run to the patient's left, front and feet.
OBLIQUE = np.array([[1.2, -0.96, -5.12, 0], [1.6, 0.72, 3.84, 0], [0, 1.6, -4.8, 0], [0, 0, 0, 1]])


@pytest.fixture
def heart(pixels):
    """Images and masks of six frames. The ventricles are largest in the first and smallest in the fourth."""
    masks = np.zeros((6, 3, 12, 12), np.uint8)
    for mask, width in zip(masks, [5, 4, 3, 2, 3, 4], strict=True):
        mask[:, 1:8, 1 : width + 3], mask[:, 2:7, 2 : width + 2], mask[:, 2:7, width + 3 : width + 5] = 2, 3, 1
    return pixels(6, 3, size=(12, 12)), masks


def save(folder, files, affine=OBLIQUE):
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        if isinstance(content, str):
            (folder / name).write_text(content)
        else:
            nibabel.Nifti1Image(content.T, affine).to_filename(folder / f"{name}.nii.gz")


def assert_masks(study, masks):
    assert list(study.masks) == list(masks)
    assert np.array_equal(list(study.masks.values()), list(masks.values()))


PAIRS = {
    "ACDC": ({"p_frame01": 0, "p_frame12": 3}, "ED: 1\nES: 12"),
    "systole first, by Info.cfg": ({"p_frame20": 0, "p_frame08": 3}, "ED: 20\nES: 8"),
    "systole first, by the masks": ({"p_frame20": 0, "p_frame08": 3}, ""),
    "M&Ms-2": ({"p_SA_ED": 0, "p_SA_ES": 3}, ""),
    "UK Biobank": ({"sa_ED": 0, "sa_ES": 3}, ""),
    "bare": ({"ED": 0, "ES": 3}, ""),
    "one file": ({"p_4d": [0, 3]}, ""),
    "one file, systole first": ({"p": [3, 0]}, "ED: 2\nES: 1"),
}


@pytest.mark.parametrize("layout", PAIRS)
def test_a_pair_has_diastole_first_and_takes_corrected_masks(tmp_path, heart, only_study, layout):
    (images, masks), (frames, info) = heart, PAIRS[layout]
    save(tmp_path / "p", {name: images[frame] for name, frame in frames.items()} | ({"Info.cfg": info} if info else {}))
    save(tmp_path / "p", {f"{name}_gt": masks[frame] for name, frame in frames.items()})
    cohort = open_cohort(tmp_path)
    (case,) = cohort.cases
    study = case.source.read()
    assert (case.id, study.is_pair, study.base_first, cohort.skipped, cohort.set_aside) == ("p", True, True, [], [])
    assert np.array_equal(study.images, images[[0, 3]])
    assert_masks(study, {0: masks[0], 1: masks[3]})

    nifti.write_masks(tmp_path / "corrected/p.nii.gz", masks[[1, 2]], study)
    assert_masks(only_study(tmp_path / "p", ReadingOptions(masks=tmp_path / "corrected")), {0: masks[1], 1: masks[2]})


def test_two_phases_that_info_does_not_name_are_refused(tmp_path, heart):
    save(tmp_path, {"p_frame01": heart[0][0], "p_frame02": heart[0][1], "Info.cfg": "ED: 1\nES: 4"})
    with pytest.raises(DataError, match="frames 1 and 4"):
        open_cohort(tmp_path)


def test_a_file_for_each_frame_is_a_cine_if_none_is_missing(tmp_path, heart, only_study):
    images, masks = heart
    save(tmp_path, {f"p_frame{n + 1}": image for n, image in enumerate(images)} | {"p_frame4_gt": masks[3]})
    assert np.array_equal(only_study(tmp_path).images, images)
    assert_masks(only_study(tmp_path), {3: masks[3]})
    (tmp_path / "p_frame2.nii.gz").unlink()
    with pytest.raises(DataError, match="neither a pair nor every frame"):
        open_cohort(tmp_path)


@pytest.mark.parametrize(
    "names", [("{}_SA_CINE", "{}_LA_CINE", "{}_SA_{}", "{}_SA_{}_gt"), ("sa", "la_2ch", "sa_{1}", "label_sa_{1}")]
)
def test_a_patient_s_folder_of_several_views_is_one_study(tmp_path, heart, names):
    images, masks = heart
    cine, long_axis, still, mask = names
    for patient in ("001", "002"):
        files = {cine.format(patient): images, long_axis.format(patient): images[:, :1]}
        for phase, frame in (("ED", 0), ("ES", 3)):
            # These publishers give the left ventricle 1.
            files |= {still.format(patient, phase): images[frame]}
            files |= {mask.format(patient, phase): np.array([0, 3, 2, 1], np.uint8)[masks[frame]]}
        save(tmp_path / patient, files)
    (tmp_path / "sheet.csv").write_text("SUBJECT_CODE,DISEASE\n1,NOR\n2,HCM\n")
    cohort = open_cohort(tmp_path, ReadingOptions(labels=tmp_path / "sheet.csv"))
    assert [(c.id, c.patient, c.label) for c in cohort.cases] == [("001", "001", "NOR"), ("002", "002", "HCM")]
    assert (cohort.skipped, sum("long-axis" in item.reason for item in cohort.set_aside)) == ([], 2)
    assert_masks(cohort.cases[1].source.read(), {0: masks[0], 3: masks[3]})


def test_who_shares_a_folder_s_name_or_an_info_file(tmp_path, heart):
    for person in "ab":
        save(tmp_path / person / "visit1", {"sa": heart[0]})
    save(tmp_path / "c", {"rest": heart[0], "stress": heart[0], "Info.cfg": "Group: DCM"})
    patients = [case.patient for case in open_cohort(tmp_path).cases]
    assert (len(set(patients)), patients.count("c")) == (3, 2)


def with_sizes(path, images, pixdim, sform):
    image = nibabel.Nifti1Image(images.T, None)
    image.header.set_sform(sform and np.diag([*sform, 1]), code=int(bool(sform)))
    image.header["pixdim"][1:4] = pixdim
    image.to_filename(path)


@pytest.mark.parametrize(
    ("pixdim", "sform"),
    [((0, 0, 8), (2, 1.5, 8)), ((1, 1, 8), (2, 1.5, 8)), ((1, 1, 1), (2, 1.5, 8)), ((2, 1.5, 8), (-1, -1, 1))],
)
def test_the_size_comes_from_whichever_field_states_one(tmp_path, heart, only_study, pixdim, sform):
    with_sizes(tmp_path / "p.nii", heart[0], pixdim, sform)
    with_sizes(tmp_path / "p_gt.nii", heart[1], pixdim, sform)
    study = only_study(tmp_path)
    assert study.spacing == Spacing(1.5, 2, (8,) * 3)
    assert_masks(study, dict(enumerate(heart[1])))
    nifti.write_masks(tmp_path / "out.nii.gz", heart[1], study)
    assert nibabel.load(tmp_path / "out.nii.gz").header.get_zooms()[:3] == (2, 1.5, 8)


@pytest.mark.parametrize(
    ("pixdim", "sform"), [((0, 0, 8), None), ((1, 1, 8), None), ((1, 1, 8), (1, 1, 1)), ((3, 3, 8), (2, 1.5, 8))]
)
def test_a_missing_or_contradictory_size_must_be_given(tmp_path, heart, only_study, pixdim, sform):
    with_sizes(tmp_path / "p.nii", heart[0], pixdim, sform)
    with pytest.raises(DataError, match="--spacing"):
        only_study(tmp_path)
    assert only_study(tmp_path, ReadingOptions(spacing=(1.5, 2, 8))).spacing == Spacing(1.5, 2, (8,) * 3)


def test_a_given_spacing_is_never_ignored(tmp_path, heart):
    with_sizes(tmp_path / "a.nii", heart[0], (2, 2, 8), (2, 2, 8))
    assert open_cohort(tmp_path, ReadingOptions(spacing=(2, 2, 8))).warnings == []
    with pytest.raises(SettingsError, match=r"a \(2 x 2 x 8 mm\)"):
        open_cohort(tmp_path, ReadingOptions(spacing=(1.5, 1.5, 8)))
    with_sizes(tmp_path / "b.nii", heart[0], (1, 1, 8), (1, 1, 8))
    mixed = open_cohort(tmp_path, ReadingOptions(spacing=(1.5, 1.5, 8)))
    assert ([case.source.read().spacing.row for case in mixed.cases], len(mixed.warnings)) == ([2, 1.5], 1)


def test_a_pair_keeps_its_base_and_its_losses_in_a_record(tmp_path, heart, only_study):
    images, masks = heart
    save(tmp_path / "p", {"ED": images[0], "ES": images[3], "ES_gt": masks[3]})
    (case,) = open_cohort(tmp_path).cases
    study = replace(case.source.read(), lost=("A slice.",), base_first=False)
    Record.from_bytes(Record.of(case, study).to_bytes()).write(study.images, tmp_path / "out")
    back = only_study(tmp_path / "out")
    assert (back.is_pair, back.base_first, back.lost) == (True, False, ("A slice.",))
    assert_masks(back, {1: masks[3]})

    first_version = json.loads(CineFacts.of(case, study).to_bytes()) | {"format": "flwr-cardio cine 1"}
    del first_version["lost"], first_version["base_first"]
    old = CineFacts.from_bytes(json.dumps(first_version).encode()).study(study.images)
    assert (old.base_first, old.lost) == (True, ())


@pytest.mark.parametrize(
    ("names", "count"),
    [("p1_cine p1_perfusion p1_sax_tagging", 1), ("sa shmolli_t1map", 1), ("Perfetti Smith", 2), ("p1_perf", 1)],
)
def test_another_sequence_of_a_patient_is_no_second_patient(tmp_path, pixels, names, count):
    save(tmp_path, {name: pixels(6, 3, seed, size=(12, 12)) for seed, name in enumerate(names.split())})
    cohort = open_cohort(tmp_path)
    assert (len(cohort.cases), len(cohort.set_aside)) == (count, len(names.split()) - count)
