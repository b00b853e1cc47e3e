"""One stack, exported in many ways, is one study; and every file of an export is used or named."""

import shutil
import struct
import zipfile
from pathlib import Path

import nibabel
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom import Dataset, dcmread, uid
from pydicom.dataelem import RawDataElement
from pydicom.tag import Tag

from flwr_cardio.data.cohort import open_cohort
from flwr_cardio.data.readers.contours import without_contours
from flwr_cardio.data.readers.options import ReadingOptions
from flwr_cardio.errors import DataError
from tools.support.exports import SHORT_AXIS, cine_datasets, save

UIDS = ("SeriesInstanceUID", "StudyInstanceUID", "FrameOfReferenceUID")
DECIMALS = ("ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing", "SliceThickness", "TriggerTime")
TO_RAS = np.diag([-1, -1, 1, 1])
quick = settings(max_examples=20, derandomize=True)

# Each takes pixels and the columns (step down, step across, corner), and gives the same tissue on another grid.
CHANGES = {
    "transpose": lambda pixels, m: (pixels.T, m[:, [1, 0, 2]]),
    "flip": lambda pixels, m: (pixels[::-1], m @ [[-1, 0, len(pixels) - 1], [0, 1, 0], [0, 0, 1]]),
    "widen": lambda pixels, m: (np.pad(pixels, [(2, 2), (0, 0)]), m @ [[1, 0, -2], [0, 1, 0], [0, 0, 1]]),
}
changed_slices = st.dictionaries(
    st.integers(0, 4), st.lists(st.sampled_from(list(CHANGES)), min_size=1, max_size=3), max_size=2
)


def placement(dataset):
    across, down = np.reshape(dataset.ImageOrientationPatient, (2, 3))
    return np.transpose(
        [down * dataset.PixelSpacing[0], across * dataset.PixelSpacing[1], dataset.ImagePositionPatient]
    )


def put(dataset, pixels, matrix):
    sizes = np.linalg.norm(matrix[:, :2], axis=0)
    dataset.Rows, dataset.Columns = pixels.shape
    dataset.PixelSpacing = sizes.round(4).tolist()
    dataset.ImageOrientationPatient = (matrix[:, :2] / sizes).T[::-1].ravel().round(6).tolist()
    dataset.ImagePositionPatient = matrix[:, 2].round(4).tolist()
    dataset.PixelData = pixels.astype("<u2").tobytes()


def changed_export(images, changes, **elements):
    datasets = cine_datasets(images, **elements)
    for number, dataset in enumerate(datasets):
        index, frame = divmod(number, len(images))
        pixels, matrix = images[frame, index], placement(dataset)
        for change in changes.get(index, ()):
            pixels, matrix = CHANGES[change](pixels, matrix)
        put(dataset, pixels, matrix)
    return datasets


def write_commas(path, keywords):
    dataset = dcmread(path)
    for keyword in keywords:
        raw = dataset.get_item(Tag(keyword))
        dataset[raw.tag] = RawDataElement(*raw._replace(value=raw.value.replace(b".", b",")))
    dataset.save_as(path)


def save_slices(datasets, frames, path_of):
    """As dcm2niix does: RAS, with the rows flipped."""
    for index in range(len(datasets) // frames):
        own = datasets[index * frames :][:frames]
        pixels = np.array([np.frombuffer(d.PixelData, "<u2").reshape(d.Rows, d.Columns) for d in own])
        down, across, corner = CHANGES["flip"](pixels[0], placement(own[0]))[1].T
        normal = np.cross(across, down)
        affine = np.eye(4)
        affine[:3] = np.transpose([across, down, 8 * normal / np.linalg.norm(normal), corner])
        path_of(index).parent.mkdir(parents=True, exist_ok=True)
        nibabel.Nifti1Image(pixels[:, None, ::-1].T, TO_RAS @ affine).to_filename(path_of(index))


@quick
@given(
    changed_slices, st.sets(st.sampled_from(DECIMALS)), st.sampled_from(["P1", "anon"]), st.booleans(), st.booleans()
)
def test_any_equivalent_dicom_export_reads_the_same(
    tmp_path_factory, pixels, only_study, changes, commas, patient, without_uids, zipped
):
    root, images = tmp_path_factory.mktemp("export"), pixels(4, 5)
    datasets = changed_export(images, changes, patient=patient, **dict.fromkeys(UIDS * without_uids, ""))
    for path in save(datasets, root / "files"):
        write_commas(path, commas)
    study = only_study(Path(shutil.make_archive(root / "all", "zip", root / "files")) if zipped else root)
    assert np.array_equal(study.images, images)
    assert (study.spacing.row, study.spacing.column) == (1.5, 1.25)
    assert study.spacing.slices == pytest.approx([8] * 5, abs=1e-3)
    assert (study.warnings, study.lost, study.base_first) == ((), (), False)


@quick
@given(changed_slices, st.permutations(range(5)), st.sampled_from(["p/sax_{}.nii", "p/{}/cine.nii.gz"]))
def test_a_nifti_file_for_each_slice_reads_the_same(tmp_path_factory, pixels, changes, series, pattern):
    root, images = tmp_path_factory.mktemp("export"), pixels(4, 5)
    save_slices(changed_export(images, changes), 4, lambda index: root / pattern.format(series[index] + 8))
    (case,) = open_cohort(root).cases
    study = case.source.read()
    # The flipped rows turn the normal round, and the slices with it.
    assert np.array_equal(study.images, images[:, ::-1, ::-1])
    assert study.spacing.slices == pytest.approx([8] * 5, abs=1e-3)
    assert (case.id, study.lost, study.base_first) == ("p", (), True)


def test_slice_files_of_two_people_in_one_folder_stay_apart(tmp_path, pixels):
    for seed, name in enumerate("ab"):
        datasets = cine_datasets(pixels(4, 5, seed))
        save_slices(datasets, 4, lambda index, name=name: tmp_path / f"{name}_sax_{index}.nii")
    (tmp_path / "b_sax_2.nii").write_bytes(b"damaged")
    a, b = open_cohort(tmp_path).cases
    assert np.array_equal(a.source.read().images, pixels(4, 5)[:, ::-1, ::-1])
    assert (a.patient != b.patient, a.source.read().lost, len(b.source.read().lost)) == (True, (), 2)


def test_a_slice_at_another_angle_and_pixel_size_shows_the_same_tissue(tmp_path, only_study):
    def ramp(matrix, shape):
        points = np.einsum("ij,jrc->rci", matrix, [*np.indices(shape), np.ones(shape)])
        return 20_000 + points @ [30, -50, 70]

    datasets = cine_datasets(np.zeros((3, 4, 8, 6)))
    expected = [ramp(placement(dataset), (8, 6)) + number for number, dataset in enumerate(datasets)]
    for number, dataset in enumerate(datasets):
        matrix, shape = placement(dataset), (8, 6)
        if number // 3 == 1:
            down, across = matrix[:, 0] / 1.5, matrix[:, 1] / 1.25
            steps = 1.1 * np.transpose([0.8 * down + 0.6 * across, 0.8 * across - 0.6 * down])
            matrix, shape = np.column_stack([steps, matrix @ [3.5, 2.5, 1] - steps @ [10, 10]]), (21, 21)
        put(dataset, (ramp(matrix, shape) + number).round(), matrix)
    save(datasets, tmp_path)
    np.testing.assert_allclose(only_study(tmp_path).images.swapaxes(0, 1).reshape(12, 8, 6), expected, atol=1)


@pytest.mark.parametrize(
    ("orientation", "base_first"),
    [(SHORT_AXIS, False), ((*SHORT_AXIS[3:], *SHORT_AXIS[:3]), True), ((1, 0, 0, 0, 1, 0), None)],
)
def test_the_apex_lies_to_the_left_front_and_feet(tmp_path, pixels, only_study, orientation, base_first):
    datasets = cine_datasets(pixels(3), orientation=orientation)
    save(datasets, tmp_path)
    left, back, head = np.subtract(datasets[-1].ImagePositionPatient, datasets[0].ImagePositionPatient)
    assert base_first is None or base_first == (left > 0) == (back < 0) == (head < 0)
    assert only_study(tmp_path).base_first is base_first


@pytest.mark.parametrize(
    ("group", "elements", "is_cine"),
    [
        ("MRImagingModifierSequence", {"Tagging": "GRID"}, False),
        ("MRImagingModifierSequence", {"Tagging": "NONE"}, True),
        ("MRModifierSequence", {"InversionRecovery": "YES"}, False),
        ("MRModifierSequence", {"InversionTimes": [300.0, 900.0]}, False),
        ("MRModifierSequence", {"InversionRecovery": "NO"}, True),
        ("MRModifierSequence", {"T2Preparation": "YES"}, False),
        ("MRImageFrameTypeSequence", {"FrameType": ["ORIGINAL", "PRIMARY", "MULTIECHO", "NONE"]}, False),
        ("MRImageFrameTypeSequence", {"AcquisitionContrast": "PERFUSION"}, False),
        ("MRImageFrameTypeSequence", {"AcquisitionContrast": "TAGGING"}, False),
        ("MRImageFrameTypeSequence", {"AcquisitionContrast": "T2"}, True),
        ("MRImageFrameTypeSequence", {"FrameType": ["ORIGINAL", "PRIMARY", "PERFUSION", "NONE"]}, False),
        ("MRImageFrameTypeSequence", {"FrameType": ["DERIVED", "PRIMARY", "T1", "T1_MAP"]}, False),
        ("MRImageFrameTypeSequence", {"FrameType": ["DERIVED", "PRIMARY", "T2_STAR", "T2_STAR_MAP"]}, False),
        ("MRImageFrameTypeSequence", {"FrameType": ["ORIGINAL", "PRIMARY", "CINE", "NONE"]}, True),
    ],
)
def test_functional_groups_tell_other_sequences_from_a_cine(tmp_path, pixels, only_study, group, elements, is_cine):
    item, groups = Dataset(), Dataset()
    item.update(elements)
    setattr(groups, group, [item])
    enhanced = {"SOPClassUID": uid.EnhancedMRImageStorage, "SharedFunctionalGroupsSequence": [groups]}
    save(cine_datasets(pixels(3, 2), SeriesDescription="SAX", **enhanced), tmp_path)
    if is_cine:
        assert np.array_equal(only_study(tmp_path).images, pixels(3, 2))
    else:
        with pytest.raises(DataError, match="another sequence"):
            open_cohort(tmp_path)


@pytest.mark.parametrize(("offset", "value", "cause"), [(10, 9, "Deflate64"), (8, 1, "needs a password")])
def test_an_archive_that_cannot_be_read_names_the_true_cause(tmp_path, offset, value, cause):
    with zipfile.ZipFile(path := tmp_path / "export.zip", "w") as archive:
        archive.writestr("image.dcm", b"pixels")
    content = bytearray(path.read_bytes())
    # In the central directory, the flags and the method (APPNOTE 4.3.12).
    struct.pack_into("<H", content, content.index(b"PK\1\2") + offset, value)
    path.write_bytes(content)
    with pytest.raises(DataError, match=f"{cause}.* Unpack it"):
        open_cohort(path)


EXTRAS = (
    *("n/sa_ED.nii", "n/sa_ES.nii", "n/la_4ch.nii", "n/label_sa.nii", "n/seg_sa.nii", "n/label_la_4ch.nii"),
    *("n/other_gt.nii", "m/m_ED.nii", "m/m_ES.nii", "m/m_frame03.nii", "m/m_ED_gt.nii", "m/Info.cfg", "d/Info.cfg"),
    *("d/notes.txt", "d/cut.dcm", "more.tar.gz", "scan.nrrd", "broken.zip", "d/manifest.csv", "sheet.xlsx"),
)


@quick
@given(st.sets(st.sampled_from(EXTRAS), min_size=8))
def test_every_file_is_used_or_named(tmp_path_factory, pixels, extras):
    root = tmp_path_factory.mktemp("export")
    save(cine_datasets(pixels(3, 2)), root / "d")
    for name in ("n/sa.nii", *extras):
        (path := root / name).parent.mkdir(exist_ok=True)
        voxels = pixels(1 if "_E" in name or "frame" in name else 3).T
        if path.suffix == ".nii":
            nibabel.Nifti1Image(voxels, np.diag([2, 2, 8, 1])).to_filename(path)
        else:
            path.write_text("Height: 170")
    cohort = open_cohort(root, ReadingOptions())
    known = {item.path for item in (*cohort.skipped, *cohort.set_aside)}
    for case in cohort.cases:
        source = without_contours(case.source)
        files = source.files if hasattr(source, "files") else [i.file for own in source.slices for i in own]
        known |= set(map(str, [*files, *(case.source.files.volumes if source is not case.source else ())]))
        known |= {f"{files[0].folder}/Info.cfg"} if case.covariates.height_cm else set()
    assert {path.as_posix() for path in root.rglob("*") if path.is_file()} == known


@pytest.mark.parametrize("elements", [{"ScanningSequence": ["GR", "IR"]}, {"SaturationRecovery": "YES"}])
def test_a_prepared_sequence_is_no_cine_whatever_its_name(tmp_path, pixels, elements):
    save(cine_datasets(pixels(3, 2), SeriesDescription="SAX Cine IR", **elements), tmp_path)
    with pytest.raises(DataError, match="another sequence"):
        open_cohort(tmp_path)
