import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom import uid

from flwr_cardio.api.inspect import inspect
from flwr_cardio.data.cohort import open_cohort
from flwr_cardio.errors import DataError
from tools.support.exports import SHORT_AXIS, cine_datasets, save

FOUR_CHAMBER = (0.6, -0.48, -0.64, -0.8, -0.36, -0.48)
UIDS = ("SOPInstanceUID", "SeriesInstanceUID", "StudyInstanceUID", "FrameOfReferenceUID")


def regenerate(datasets, keywords=UIDS, run=1):
    for start in range(0, len(datasets), run):
        fresh = {keyword: uid.generate_uid() for keyword in keywords}
        for dataset in datasets[start : start + run]:
            dataset.update(fresh)
    return datasets


def test_four_slices_of_25_phases_are_not_100_slices(tmp_path, pixels, only_study):
    images = pixels(25, 4)
    datasets = cine_datasets(images)
    save(datasets, tmp_path)
    study = only_study(tmp_path)
    assert np.array_equal(study.images, images)
    assert (study.spacing.row, study.spacing.column, study.spacing.slices) == (1.5, 1.25, (8.0,) * 4)
    assert (study.warnings, study.beat_ms) == ((), 900)
    # PS3.3 C.7.6.2.1.1, for column 5 and row 7 of the last slice.
    lps = datasets[-1].ImagePositionPatient + 5 * 1.25 * np.array(SHORT_AXIS[:3]) + 7 * 1.5 * np.array(SHORT_AXIS[3:])
    np.testing.assert_allclose((study.affine @ (5, 7, 3, 1))[:3], lps * (-1, -1, 1), atol=1e-3)


@given(
    st.randoms(use_true_random=False),
    st.sampled_from([((), 1), (UIDS[1:2], 10), (UIDS[1:], 10), (UIDS[1:2], 1), (UIDS, 1)]),
    st.sampled_from(["P1", "Anonymous"]),
    st.sets(st.tuples(st.sampled_from([0, 3, 6, 9]), st.integers(0, 3)), max_size=5),
)
def test_shuffled_renamed_duplicated_and_dropped_files(tmp_path_factory, pixels, random, uids, patient, dropped):
    root, images = tmp_path_factory.mktemp("export"), pixels()
    datasets = regenerate(cine_datasets(images, patient), *uids)
    kept = [dataset for n, dataset in enumerate(datasets) if (n % 10, n // 10) not in dropped]
    copies = random.sample(kept, random.randrange(6))
    for number, dataset in enumerate(random.sample(kept + copies, len(kept + copies))):
        save([dataset], root / f"{number % 3} of all/x")
    (case,) = open_cohort(root).cases
    study = case.source.read()
    for frame, index in np.ndindex(10, 4):
        if (frame, index) not in dropped:
            assert np.array_equal(study.images[frame, index], images[frame, index])
        elif not {((frame + step) % 10, index) for step in (-1, 1)} & dropped:
            between = images[[frame - 1, (frame + 1) % 10], index].mean(axis=0)
            np.testing.assert_allclose(study.images[frame, index], between, rtol=1e-5)
    said = " ".join(study.warnings)
    assert (f"dropped: {len(copies)}." in said) == bool(copies)
    assert (f"neighbours: {len(dropped)}." in said) == bool(dropped) == bool(study.lost)


TIMINGS = {
    "elapsed over the scan": lambda frame, index: {"TriggerTime": 9000 * index + 90 * frame},
    "elapsed by whole beats": lambda frame, index: {"TriggerTime": 1000 * (4 * frame + index)},
    "a beat for each slice": lambda frame, index: {"TriggerTime": frame * (83 + 4 * index), "NominalInterval": None},
    "jitter": lambda frame, index: {"TriggerTime": 90 * frame + (frame * 7 + index) % 5},
    "a trigger delay": lambda frame, index: {"TriggerTime": 100 + 80 * frame},
    "an unstated delay": lambda frame, index: {"TriggerTime": 100 + 80 * frame, "CardiacNumberOfImages": None},
    "no timing": lambda frame, index: {"TriggerTime": None, "TemporalPositionIdentifier": 1},
    "interleaved instances": lambda frame, index: {"TriggerTime": 0, "InstanceNumber": 4 * frame + index},
    "positions": lambda frame, index: {
        "TriggerTime": None,
        "InstanceNumber": 1,
        "TemporalPositionIdentifier": frame + 1,
    },
}


@pytest.mark.parametrize("timing", TIMINGS)
def test_odd_timing_keeps_the_order(tmp_path, pixels, only_study, timing):
    images = pixels()
    datasets = cine_datasets(images)
    for number, dataset in enumerate(datasets):
        dataset.update(TIMINGS[timing](number % 10, number // 10))
    save(datasets, tmp_path)
    study = only_study(tmp_path)
    assert np.array_equal(study.images, images)
    assert bool(study.warnings) == timing.startswith(("elapsed", "no timing", "interleaved"))


def test_frames_that_nothing_orders_are_refused(tmp_path, pixels):
    save(cine_datasets(pixels(), TriggerTime=None, TemporalPositionIdentifier=1, InstanceNumber=1), tmp_path)
    with pytest.raises(DataError, match="no trigger time"):
        open_cohort(tmp_path)


@pytest.mark.parametrize("stated", [{}, {"CardiacNumberOfImages": None}])
def test_slices_with_other_frame_counts_or_uneven_times_are_resampled(tmp_path, only_study, stated):
    def curve(phases):
        return 2000 + 1000 * np.cos(2 * np.pi * phases)

    even = np.arange(20) / 20
    clocks = [even, np.arange(16) / 16, even**1.2, even]
    exam = {key: uid.generate_uid() for key in UIDS[2:]}
    for index, phases in enumerate(clocks):
        images = np.broadcast_to(curve(phases)[:, None, None, None], (len(phases), 4, 4, 4))
        datasets = cine_datasets(images, **exam, **stated)[index * len(phases) :][: len(phases)]
        for dataset, phase in zip(datasets, phases, strict=True):
            dataset.TriggerTime = round(900 * phase, 2)
        save(datasets, tmp_path)
    study = only_study(tmp_path)
    np.testing.assert_allclose(study.images[..., 0, 0], np.tile(curve(even), (4, 1)).T, atol=25)
    assert "resampled to 20: 2." in study.warnings[0]


def test_a_slice_that_lacks_half_its_beat_is_left_out_and_its_neighbours_cover_it(tmp_path, pixels, only_study):
    images = pixels(10, 5)
    datasets = cine_datasets(images)
    save(datasets[:25] + datasets[30:], tmp_path)
    study = only_study(tmp_path)
    assert np.array_equal(study.images, images[:, [0, 1, 3, 4]])
    assert study.spacing.slices == (8, 12, 12, 8)
    assert study.lost == study.warnings
    assert ["left out" in study.warnings[0], "8.0 to 16.0 mm" in study.warnings[1]] == [True, True]


@pytest.mark.parametrize("patient", ["P1", "anon"])
@pytest.mark.parametrize("new_series", [True, False])
def test_a_repeated_slice_replaces_the_first_try(tmp_path, pixels, only_study, new_series, patient):
    images, again = pixels(), pixels(seed=1)
    first = cine_datasets(images, patient)
    same = {key: first[0].get(key) for key in UIDS[1 + new_series :]}
    repeat = cine_datasets(again, patient, SeriesNumber=5 + new_series, **same)[10:20]
    for dataset in repeat:
        dataset.InstanceNumber += 0 if new_series else 30
    save(first + repeat, tmp_path)
    study = only_study(tmp_path)
    images[:, 1] = again[:, 1]
    assert np.array_equal(study.images, images)
    assert "more than once" in study.warnings[0]


def test_all_but_the_short_axis_cine_is_set_aside_with_its_reason(tmp_path, pixels):
    images = pixels()
    cine = cine_datasets(images)
    exam = {key: cine[0].get(key) for key in UIDS[2:]}
    others = {
        "long-axis": cine_datasets(pixels(10, 3, seed=1), orientation=FOUR_CHAMBER, **exam),
        "more likely": cine_datasets(pixels(10, 9, seed=2), orientation=(1, 0, 0, 0, 1, 0), **exam),
        "still": cine_datasets(pixels(1, 5, seed=3, size=(4, 4)), **exam),
        "localiser": cine_datasets(pixels(3, 1, seed=4), ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"], **exam),
        "phase image": cine_datasets(pixels(seed=5), ImageType=["ORIGINAL", "PRIMARY", "P"], **exam),
        "late enhancement": cine_datasets(pixels(seed=6), InversionTime=300, **exam),
        "report": cine_datasets(pixels(1, 1), Modality="SR", SOPClassUID=uid.BasicTextSRStorage),
        "colour": cine_datasets(pixels(1, 1), PhotometricInterpretation="RGB"),
    }
    save(cine, tmp_path / "cine")
    for name, datasets in others.items():
        save(datasets, tmp_path / name)
    (tmp_path / "not DICOM").write_text("notes")
    cohort = open_cohort(tmp_path)
    assert np.array_equal(cohort.cases[0].source.read().images, images)
    assert (len(cohort.cases), cohort.skipped) == (1, [])
    reasons = {item.path.removeprefix(str(tmp_path)).split("/")[1]: item.reason for item in cohort.set_aside}
    assert {name for name, reason in reasons.items() if name in reason} == {*others, "not DICOM"}


def test_a_long_axis_cine_alone_is_listed_but_not_diagnosed(tmp_path, pixels):
    save(cine_datasets(pixels(10, 1), orientation=FOUR_CHAMBER), tmp_path)
    assert [study.view for study in inspect(tmp_path).studies] == ["long-axis"]
    with pytest.raises(DataError, match="only a long-axis cine"):
        open_cohort(tmp_path)


@pytest.mark.parametrize("uids", [(), UIDS, "constant"])
@pytest.mark.parametrize("patients", [("A", "B"), ("000000", "000000"), ("", "")])
def test_two_people_in_the_same_place_are_never_merged(tmp_path, pixels, patients, uids):
    for seed, patient in enumerate(patients):
        constant = dict.fromkeys(UIDS, "1.2.3") if uids == "constant" else {}
        datasets = cine_datasets(pixels(seed=seed), patient, **constant)
        save(datasets if constant else regenerate(datasets, uids), tmp_path / f"person{seed}/DICOM")
    cases = open_cohort(tmp_path).cases
    assert [case.patient for case in cases] == (["A", "B"] if "A" in patients else ["person0", "person1"])
    for seed, case in enumerate(cases):
        assert np.array_equal(case.source.read().images, pixels(seed=seed))
        assert any("placeholder" in warning for warning in case.warnings) == ("A" not in patients)


def test_two_people_that_nothing_tells_apart_are_refused(tmp_path, pixels):
    for seed in range(2):
        save(regenerate(cine_datasets(pixels(seed=seed), "anon")), tmp_path)
    with pytest.raises(DataError, match=r"manifest\.csv"):
        open_cohort(tmp_path)


def test_visits_share_a_patient_unless_the_birth_dates_differ(tmp_path, pixels):
    for seed, (patient, born) in enumerate([("A", "1950"), ("A", "1950"), ("B", "1950"), ("B", "1961")]):
        save(cine_datasets(pixels(seed=seed), patient, PatientBirthDate=f"{born}0101"), tmp_path / f"folder{seed}")
    named = [(case.id, case.patient) for case in open_cohort(tmp_path).cases]
    assert named == [("A_1", "A"), ("A_2", "A"), ("folder2", "folder2"), ("folder3", "folder3")]


def test_an_id_cannot_lead_out_of_the_output_folder(tmp_path, pixels):
    for seed, patient in enumerate(["../a/b", "../A:b"]):
        save(cine_datasets(pixels(seed=seed), patient), tmp_path)
    assert [case.id for case in open_cohort(tmp_path).cases] == ["_._A_b", "_._a_b_2"]


def test_the_fingerprint_follows_pixels_and_not_names_or_uids(tmp_path, pixels):
    save(cine_datasets(pixels(), "A"), tmp_path)
    save(regenerate(cine_datasets(pixels(), "B", StudyDate="19990909")), tmp_path)
    save(cine_datasets(pixels(), "C", RescaleSlope=2), tmp_path)
    shutil.copytree(tmp_path, tmp_path / "copy")
    a, b, c = (case.source.fingerprint() for case in open_cohort(tmp_path).cases)
    assert a == b != c


def test_a_slice_that_cannot_join_its_stack_is_lost_unless_the_stack_has_it(tmp_path, pixels, only_study):
    stack = cine_datasets(pixels())
    other = cine_datasets(pixels(10, 5, seed=1), SequenceName="fl2d", **{key: stack[0].get(key) for key in UIDS[2:]})
    save(stack + other[20:40], tmp_path)
    assert only_study(tmp_path).lost == ()
    save(other[40:], tmp_path)
    assert only_study(tmp_path).lost[0].endswith("although the stack lacks them: 1.")


@pytest.mark.parametrize("kept_bytes", [0, 700])
def test_a_damaged_end_slice_is_lost_to_its_own_study_alone(tmp_path, pixels, kept_bytes):
    for path in save(cine_datasets(pixels(), "A"), tmp_path / "a")[30:]:
        path.with_suffix(".dcm").write_bytes(path.read_bytes()[:kept_bytes])
        path.unlink()
    save(cine_datasets(pixels(seed=1), "B"), tmp_path / "b")
    lost = [case.source.read().lost for case in open_cohort(tmp_path).cases]
    assert lost == [("Damaged files that may hold its images: 10.",), ()]


@pytest.mark.parametrize("change", ["moved", "weighed"])
def test_a_change_between_breath_holds_does_not_cut_a_stack_in_two(tmp_path, pixels, only_study, change):
    datasets = cine_datasets(pixels(), StudyInstanceUID="", FrameOfReferenceUID="", PatientWeight=70)
    for dataset in datasets[20:30]:
        if change == "moved":
            moved = np.add(dataset.ImagePositionPatient, np.multiply(dataset.ImageOrientationPatient[:3], 2.5))
            dataset.ImagePositionPatient = moved.round(4).tolist()
        else:
            dataset.PatientWeight = 71
    save(datasets, tmp_path)
    images = pixels()
    if change == "moved":
        images[:, 2] = np.pad(images[:, 2], [(0, 0), (0, 0), (2, 0)])[..., :-2]
    assert np.array_equal(only_study(tmp_path).images, images)
