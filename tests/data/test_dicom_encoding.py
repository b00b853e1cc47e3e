import copy
import io
import zipfile

import numpy as np
import pydicom
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom import Dataset, uid
from pydicom.encaps import encapsulate, generate_frames
from pydicom.fileset import FileSet

from flwr_cardio.api.inspect import inspect
from flwr_cardio.data import tree
from flwr_cardio.data.cohort import open_cohort
from flwr_cardio.data.readers.dicom.elements import parse
from flwr_cardio.errors import DataError
from tools.support.exports import cine_datasets, compress_with_gdcm, save

COMPRESSED = [uid.JPEGLosslessSV1, uid.JPEGLossless, uid.JPEGLSLossless, uid.JPEG2000Lossless, uid.RLELossless]


def item(**elements):
    dataset = Dataset()
    dataset.update(elements)
    return [dataset]


@pytest.mark.parametrize("signed", [0, 1])
@pytest.mark.parametrize("syntax", COMPRESSED)
def test_compressed_pixels_are_exact(tmp_path, pixels, only_study, syntax, signed):
    images = pixels(3, 2, size=(32, 40)).astype(np.int16) - 2000 * signed
    for path in save(cine_datasets(images, PixelRepresentation=signed), tmp_path):
        compress_with_gdcm(path, syntax)
    assert pydicom.dcmread(path).file_meta.TransferSyntaxUID == syntax
    assert np.array_equal(only_study(tmp_path).images, images)


@pytest.mark.parametrize("form", ["implicit", "deflated", "big endian", "no preamble"])
def test_plain_encodings(tmp_path, pixels, only_study, form):
    images = pixels()
    syntax = {"deflated": uid.DeflatedExplicitVRLittleEndian, "big endian": uid.ExplicitVRBigEndian}
    datasets = cine_datasets(images.byteswap() if form == "big endian" else images)
    for number, dataset in enumerate(datasets):
        dataset.file_meta.TransferSyntaxUID = syntax.get(form, uid.ImplicitVRLittleEndian)
        if form == "no preamble":
            del dataset.file_meta
            dataset.save_as(tmp_path / str(number), implicit_vr=True)
        else:
            pydicom.dcmwrite(tmp_path / f"{number}.jpg", dataset, enforce_file_format=True)
    assert np.array_equal(only_study(tmp_path).images, images)


@pytest.mark.parametrize("syntax", [uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian, uid.ExplicitVRBigEndian])
@pytest.mark.parametrize("undefined", [False, True])
def test_elements_agree_with_pydicom_past_nested_sequences(pixels, syntax, undefined):
    dataset = cine_datasets(pixels(3, 1))[1]
    dataset.ReferencedImageSequence = item(PatientID="inner", ReferencedStudySequence=item(Rows=1) + item())
    dataset.IconImageSequence = item(Rows=2, BitsAllocated=16, PixelData=b"icon")
    for element in dataset.iterall():
        if element.VR == "SQ":
            element.is_undefined_length = undefined
            for own in element.value:
                own.is_undefined_length_sequence_item = undefined
    dataset.file_meta.TransferSyntaxUID = syntax
    pydicom.dcmwrite(content := io.BytesIO(), dataset, enforce_file_format=True)
    elements, _, _, data = parse(content.getvalue())
    assert {tag for tag in elements.values if tag >> 16 != 2} == set(dataset.keys()) - {0x7FE00010}
    assert (elements.text("PatientID"), elements.number("Rows"), data) == ("P1", 8, dataset.PixelData)
    assert elements.numbers("ImagePositionPatient") == tuple(dataset.ImagePositionPatient)


def test_rescaling_inversion_and_overlay_bits(tmp_path, pixels, only_study):
    images = pixels()
    scaled = cine_datasets(images | 0x8000, BitsStored=12, HighBit=11, RescaleIntercept=-10)
    for number, dataset in enumerate(scaled):
        dataset.RescaleSlope = 1 + number // 10
    save(scaled, tmp_path / "scaled")
    assert np.array_equal(only_study(tmp_path / "scaled").images, images * np.arange(1, 5)[:, None, None] - 10.0)
    save(cine_datasets(4095 - images, PhotometricInterpretation="MONOCHROME1"), tmp_path / "inverted")
    assert np.array_equal(only_study(tmp_path / "inverted").images, images - images.min())


@pytest.mark.parametrize("ending", [b"", b"\xff\xd9"])
@pytest.mark.parametrize("syntax", [uid.JPEGLosslessSV1, uid.JPEG2000Lossless, uid.JPEGLSLossless, uid.RLELossless])
def test_a_truncated_frame_fails_its_study_and_no_other(tmp_path, pixels, syntax, ending):
    save(cine_datasets(pixels(), "good"), tmp_path)
    path = save(cine_datasets(pixels(3, 1, size=(64, 64)), "bad"), tmp_path)[1]
    compress_with_gdcm(path, syntax)
    dataset = pydicom.dcmread(path)
    (stream,) = generate_frames(dataset.PixelData, number_of_frames=1)
    dataset.PixelData = encapsulate([stream[: len(stream) // 4 * 2] + ending])
    dataset.save_as(path)
    found = inspect(tmp_path)
    assert [study.id for study in found.studies] == ["good"]
    assert [(item.path, f"{path.name} is damaged" in item.reason) for item in found.skipped] == [("bad", True)]


@settings(max_examples=60)
@given(st.integers(0, 2**32), st.booleans())
def test_a_corrupted_file_never_crashes_the_reader(tmp_path_factory, pixels, seed, compressed):
    folder, random = tmp_path_factory.mktemp("corrupt"), np.random.default_rng(seed)
    save(cine_datasets(pixels(3, 1), "good"), folder)
    path = save(cine_datasets(pixels(3, 1, seed=1), "bad"), folder)[0]
    if compressed:
        compress_with_gdcm(path)
    content = np.frombuffer(path.read_bytes(), np.uint8).copy()
    content[random.integers(132, len(content), 3)] = random.integers(256, size=3)
    path.write_bytes(content[: len(content) - random.choice([0, 0, 40, 400])])
    assert "good" in [study.id for study in inspect(folder).studies]


def test_old_multi_frame_files(tmp_path, pixels, only_study):
    images = pixels()
    datasets = cine_datasets(images, NumberOfFrames=10, FrameTime=90, FrameIncrementPointer=0x00181063)[::10]
    for index, dataset in enumerate(datasets):
        dataset.PixelData = images[:, index].tobytes()
    datasets[0].compress(uid.RLELossless)
    save(datasets, tmp_path)
    study = only_study(tmp_path)
    assert (np.array_equal(study.images, images), study.warnings) == (True, ())


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian])
def test_enhanced_frames_go_by_position_and_time_though_the_dimensions_are_swapped(
    tmp_path, pixels, only_study, syntax
):
    images = pixels()
    classic = cine_datasets(images)
    classic = [classic[index] for index in np.random.default_rng(0).permutation(len(classic))]
    enhanced = copy.deepcopy(classic[0])
    for keyword in ("ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing", "TriggerTime"):
        delattr(enhanced, keyword)
    enhanced.file_meta.TransferSyntaxUID = syntax
    enhanced.update({"SOPClassUID": uid.EnhancedMRImageStorage, "NumberOfFrames": len(classic)})
    enhanced.DimensionIndexSequence = item(DimensionIndexPointer=0x00209153) + item(DimensionIndexPointer=0x00209057)
    enhanced.SharedFunctionalGroupsSequence = item(
        PixelMeasuresSequence=item(PixelSpacing=[1.5, 1.25]),
        PlaneOrientationSequence=item(ImageOrientationPatient=classic[0].ImageOrientationPatient),
    )
    enhanced.PerFrameFunctionalGroupsSequence = [
        item(
            FrameContentSequence=item(DimensionIndexValues=[n + 1 for n in divmod(own.InstanceNumber - 1, 10)]),
            PlanePositionSequence=item(ImagePositionPatient=own.ImagePositionPatient),
            CardiacSynchronizationSequence=item(NominalCardiacTriggerDelayTime=float(own.TriggerTime)),
            PixelValueTransformationSequence=item(RescaleSlope=2, RescaleIntercept=0),
        )[0]
        for own in classic
    ]
    enhanced.PixelData = b"".join(own.PixelData for own in classic)
    study = only_study(save([enhanced], tmp_path)[0])
    assert np.array_equal(study.images, 2 * images)
    assert (study.spacing.row, study.spacing.column) == (1.5, 1.25)


def test_a_cd_with_a_dicomdir(tmp_path, pixels, only_study):
    images, disc = pixels(3, 2), FileSet()
    for dataset in cine_datasets(images, StudyTime="1200", StudyID="1"):
        disc.add(dataset)
    disc.write(tmp_path)
    assert np.array_equal(only_study(tmp_path / "DICOMDIR").images, images)
    assert ["index" in item.reason for item in open_cohort(tmp_path).set_aside] == [True]


def zipped(path, *files):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for file in files:
            archive.write(file, f"../export/{file.name}")
        archive.writestr("__MACOSX/._IM1", "junk")
    return path


def test_archives_are_read_in_place_up_to_the_nesting_limit(tmp_path, pixels, only_study):
    images = pixels()
    inner = zipped(tmp_path / "1.zip", *save(cine_datasets(images), tmp_path / "plain"))
    outer = zipped(tmp_path / "2.ZIP", inner)
    assert np.array_equal(only_study(inner).images, images)
    assert np.array_equal(only_study(outer).images, images)
    with pytest.raises(DataError, match="nested past the limit"):
        open_cohort(zipped(tmp_path / "3.zip", outer))
    inner.write_bytes(inner.read_bytes()[:-99])
    with pytest.raises(DataError, match=r"1\.zip is damaged"):
        open_cohort(inner)


def test_an_archive_that_expands_too_far_is_refused_unread(tmp_path):
    with zipfile.ZipFile(tmp_path / "bomb.zip", "w") as archive:
        archive.writestr("IM1", "x")
        archive.filelist[0].file_size = 2**29
    with pytest.raises(DataError, match="over the limit"):
        open_cohort(tmp_path)


def test_limits_on_pixels_file_size_and_depth(tmp_path, pixels):
    save(cine_datasets(pixels()), tmp_path / "good")
    save(cine_datasets(pixels(3, 1), "wide", Rows=60_000, Columns=60_000)[:1], tmp_path / "a")
    save(cine_datasets(pixels(3, 2), "many", Rows=8000, Columns=8000), tmp_path / "b")
    with save(cine_datasets(pixels(3, 1))[:1], tmp_path / "c")[0].open("ab") as sparse:
        sparse.truncate(tree.MAX_FILE_BYTES + 1)
    tmp_path.joinpath(*"d" * (tree.MAX_FOLDER_DEPTH + 1)).mkdir(parents=True)
    (tmp_path / "good/loop").symlink_to(tmp_path)
    cohort = open_cohort(tmp_path)
    assert [case.id for case in cohort.cases] == ["P1"]
    assert ["the limit" in item.reason for item in cohort.skipped] == [True] * 4


@pytest.mark.parametrize("limit", ["MAX_ARCHIVE_MEMBERS", "MAX_ARCHIVE_BYTES"])
def test_limits_on_an_archive(tmp_path, pixels, monkeypatch, limit):
    archive = zipped(tmp_path / "export.zip", *save(cine_datasets(pixels(3, 1)), tmp_path / "plain"))
    monkeypatch.setattr(tree, limit, 2)
    with pytest.raises(DataError, match="over the limit"):
        open_cohort(archive)


def test_the_limit_on_frames_in_a_file(tmp_path, pixels):
    save(cine_datasets(pixels(1, 1), NumberOfFrames=20_001), tmp_path)
    with pytest.raises(DataError, match="20,001 frames, over the limit"):
        open_cohort(tmp_path)


def test_a_phase_series_does_not_replace_the_magnitude(tmp_path, pixels, only_study):
    for seed, part in enumerate(["MAGNITUDE", "PHASE"]):
        same = {"StudyInstanceUID": "1.2", "FrameOfReferenceUID": "1.3", "ImageType": ["ORIGINAL", "PRIMARY", "T1"]}
        save(cine_datasets(pixels(seed=seed), SeriesNumber=seed, ComplexImageComponent=part, **same), tmp_path)
    assert np.array_equal(only_study(tmp_path).images, pixels())


@pytest.mark.parametrize("character_set", ["ISO_IR 100", "ISO_IR 192"])
def test_an_id_is_read_in_its_character_set(tmp_path, pixels, character_set):
    save(cine_datasets(pixels(3, 1), "KÖLN-7", SpecificCharacterSet=character_set), tmp_path)
    assert open_cohort(tmp_path).cases[0].patient == "KÖLN-7"
