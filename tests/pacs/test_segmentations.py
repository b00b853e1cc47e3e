"""Each SEG is read with plain pydicom, by the images that it refers to, and then by our own reader."""

import highdicom
import numpy as np
import pydicom
import pytest
from pydicom import uid

from flwr_cardio.data.cohort import open_cohort
from flwr_cardio.data.readers.options import ReadingOptions
from flwr_cardio.errors import DataError
from flwr_cardio.pacs.images import source_images
from flwr_cardio.pacs.segmentation import segmentation_of
from tools.support.exports import cine_datasets, save

FRAMES, SLICES, FRAME = 10, 4, 3
IMAGES = np.random.default_rng(0).integers(1, 4000, (FRAMES, SLICES, 9, 7)).astype(np.uint16)
pytestmark = pytest.mark.filterwarnings("ignore")


def outline(pixels):
    """A mask that any image gives by itself, so that a wrong reference shows."""
    return (pixels % 4).astype(np.uint8)


def of_slice(datasets, index):
    return datasets[index * FRAMES : (index + 1) * FRAMES]


def as_they_are(datasets):
    return datasets


def in_a_series_a_slice(datasets):
    for number, dataset in enumerate(datasets):
        dataset.SeriesInstanceUID, dataset.SeriesNumber = f"1.2.3.{number // FRAMES}", number // FRAMES + 1
    return datasets


def in_multi_frame_files(datasets):
    for index, dataset in enumerate(files := datasets[::FRAMES]):
        dataset.update({"NumberOfFrames": FRAMES, "FrameTime": 90, "PixelData": IMAGES[:, index].tobytes()})
    return files


def with_a_turned_slice(datasets):
    for frame, dataset in enumerate(of_slice(datasets, 1)):
        across, down = np.reshape(dataset.ImageOrientationPatient, (2, 3))
        corner = np.array(dataset.ImagePositionPatient) + 6 * 1.25 * across
        dataset.ImagePositionPatient, dataset.ImageOrientationPatient = corner.round(4).tolist(), [*down, *-across]
        dataset.update({"Rows": 7, "Columns": 9, "PixelSpacing": [1.25, 1.5]})
        dataset.PixelData = np.rot90(IMAGES[frame, 1]).tobytes()
    return datasets


def without_one_image(datasets):
    return [dataset for dataset in datasets if dataset is not of_slice(datasets, 2)[FRAME]]


def with_a_slice_of_twice_the_frames(datasets):
    finer = cine_datasets(np.repeat(IMAGES, 2, axis=0) + (np.arange(2 * FRAMES) % 2)[:, None, None, None])
    for dataset in (finer := finer[: 2 * FRAMES]):
        dataset.update({key: datasets[0][key].value for key in ("StudyInstanceUID", "FrameOfReferenceUID")})
    return [*finer, *datasets[FRAMES:]]


def with_invalid_dates_and_a_name_beyond_ascii(datasets):
    for dataset in datasets:
        dataset.update({"SpecificCharacterSet": "ISO_IR 100", "PatientName": "Müller^Zoë", "PatientBirthDate": "0000"})
    return datasets


def written(tmp_path, change):
    files = save(change(cine_datasets(IMAGES)), tmp_path / "export")
    (case,) = open_cohort(tmp_path / "export").cases
    (tmp_path / "masks").mkdir()
    made = segmentation_of(outline(IMAGES[FRAME]), FRAME, "Contours", source_images(case, case.source.read()))
    made.save_as(tmp_path / "masks/seg.dcm")
    return pydicom.dcmread(tmp_path / "masks/seg.dcm"), {own.SOPInstanceUID: own for own in map(pydicom.dcmread, files)}


def read_back(tmp_path):
    (case,) = open_cohort(tmp_path / "export", ReadingOptions(masks=tmp_path / "masks")).cases
    return case.source.read().masks


@pytest.mark.parametrize(
    ("change", "on_own_pixels"),
    [
        (as_they_are, 4),
        (in_a_series_a_slice, 4),
        (in_multi_frame_files, 4),
        (with_a_turned_slice, 3),
        (without_one_image, 3),
        (with_a_slice_of_twice_the_frames, 4),
        (with_invalid_dates_and_a_name_beyond_ascii, 4),
    ],
)
def test_each_contour_lies_on_the_image_that_it_refers_to_and_comes_back(tmp_path, change, on_own_pixels):
    made, images = written(tmp_path, change)
    listed = {
        image.ReferencedSOPInstanceUID: series.SeriesInstanceUID
        for series in made.ReferencedSeriesSequence
        for image in series.ReferencedInstanceSequence
    }
    checked = 0
    for item, inside in zip(made.PerFrameFunctionalGroupsSequence, made.pixel_array, strict=True):
        for source in (derivation.SourceImageSequence[0] for derivation in item.DerivationImageSequence):
            image = images[source.ReferencedSOPInstanceUID]
            assert listed[image.SOPInstanceUID] == image.SeriesInstanceUID
            assert (made.StudyInstanceUID, made.PatientName) == (image.StudyInstanceUID, image.get("PatientName", ""))
            if source.SpatialLocationsPreserved == "YES":
                pixels = image.pixel_array.reshape(-1, 9, 7)[source.get("ReferencedFrameNumber", 1) - 1]
                segment = item.SegmentIdentificationSequence[0].ReferencedSegmentNumber
                assert np.array_equal(inside, outline(pixels) == segment)
                assert np.allclose(item.PlanePositionSequence[0].ImagePositionPatient, image.ImagePositionPatient)
                checked += 1
    assert checked == 3 * on_own_pixels
    assert {frame: mask.tolist() for frame, mask in read_back(tmp_path).items()} == {
        FRAME: outline(IMAGES[FRAME]).tolist()
    }


def test_an_editor_may_crop_and_flip_the_grid(tmp_path):
    made, images = written(tmp_path, as_they_are)
    sources = [image for image in images.values() if image.InstanceNumber % FRAMES == FRAME + 1]
    for image in sources:
        image.update(
            dict.fromkeys(("PatientName", "PatientBirthDate", "PatientSex", "StudyID", "StudyTime", "AccessionNumber"))
        )
    volume = highdicom.seg.Segmentation.from_dataset(made).get_volume(combine_segments=True)[:, 2:, ::-1]
    segments = [highdicom.seg.SegmentDescription.from_dataset(item) for item in made.SegmentSequence]
    edited = highdicom.seg.Segmentation(
        sources, volume, "BINARY", segments, uid.generate_uid(), 9, uid.generate_uid(), 1, *"abcd"
    )
    # Such a grid fits no image, so highdicom refers to none. Editors name the image that was on the screen.
    for item, before in zip(
        edited.PerFrameFunctionalGroupsSequence, made.PerFrameFunctionalGroupsSequence, strict=True
    ):
        item.DerivationImageSequence = []
        if item is edited.PerFrameFunctionalGroupsSequence[0]:
            normal = np.cross(*np.reshape(sources[0].ImageOrientationPatient, (2, 3)))
            depth = normal @ item.PlanePositionSequence[0].ImagePositionPatient
            shown = min(sources, key=lambda image: abs(normal @ image.ImagePositionPatient - depth))
            item.DerivationImageSequence = before.DerivationImageSequence
            item.DerivationImageSequence[0].SourceImageSequence[0].ReferencedSOPInstanceUID = shown.SOPInstanceUID
    edited.save_as(tmp_path / "masks/edited.dcm")
    expected = outline(IMAGES[FRAME])
    expected[:, :2] = 0
    assert np.array_equal(read_back(tmp_path)[FRAME], expected)


def test_a_segmentation_from_elsewhere_in_the_patient_is_refused(tmp_path):
    made, _ = written(tmp_path, as_they_are)
    made.PerFrameFunctionalGroupsSequence[0].PlanePositionSequence[0].ImagePositionPatient[2] += 30
    made.save_as(tmp_path / "masks/seg.dcm")
    with pytest.raises(DataError, match="not on the cine's slices"):
        read_back(tmp_path)


def test_our_own_contours_are_no_reference_when_they_come_back_with_an_export(tmp_path):
    written(tmp_path, as_they_are)
    (case,) = open_cohort(tmp_path).cases
    assert not case.source.read().masks


def test_images_without_uids_of_their_own_cannot_be_referred_to(tmp_path):
    save(cine_datasets(IMAGES, SOPInstanceUID="1.2.3"), tmp_path)
    (case,) = open_cohort(tmp_path).cases
    with pytest.raises(DataError, match="no UIDs of their own"):
        source_images(case, case.source.read())
