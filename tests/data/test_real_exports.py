"""On the public data sets, which are skipped where absent."""

import nibabel
import numpy as np
import pydicom
import pytest
from skimage.draw import polygon2mask

from flwr_cardio.api.inspect import inspect
from flwr_cardio.api.segment import segment
from flwr_cardio.data.cohort import open_cohort

pytestmark = pytest.mark.filterwarnings("ignore:Invalid value")


def test_sunnybrook_is_one_stack_whose_heart_is_found_unaided(real_data, tmp_path, only_study):
    folder = real_data / "sunnybrook"
    study = only_study(folder)
    assert study.images.shape == (20, 10, 256, 256)
    (written,) = segment(folder, tmp_path)
    masks = np.asarray(nibabel.load(written).dataobj).T
    scores = []
    for contour in folder.rglob("*-icontour-manual.txt"):
        image = pydicom.dcmread(next(folder.rglob(f"{int(contour.name.split('-')[2])}.dcm"))).pixel_array
        ((frame, index),) = np.argwhere((study.images == image).all(axis=(2, 3)))
        truth, found = polygon2mask(image.shape, np.loadtxt(contour)[:, ::-1]), masks[frame, index] == 3
        scores.append(2 * (truth & found).sum() / (truth.sum() + found.sum()))
    print(f"Dice {np.mean(scores):.3f} on {len(scores)} contours")
    assert np.mean(scores) >= 0.80


def test_vida_joins_its_series_and_sets_the_four_chamber_aside(real_data):
    found = inspect(real_data / "siemens_vida")
    assert [(study.slices, study.frames) for study in found.studies] == [(2, 25)]
    assert [item.path[-3:] for item in found.skipped if "long-axis" in item.reason] == ["Se6"]


def test_the_philips_file_is_listed_but_not_as_short_axis(real_data):
    (study,) = inspect(real_data / "philips_multiframe").studies
    assert (study.slices, study.frames, study.view) == (1, 16, "unknown")


def test_hyperkinesia_is_the_same_ten_examinations_with_or_without_its_manifest(real_data, tmp_path):
    listed = open_cohort(real_data / "hyperkinesia").cases
    assert len({case.patient for case in listed}) == 10
    assert sum(len(case.source.slices) for case in listed) == 56
    assert sum(len(own) for case in listed for own in case.source.slices) == 1500 - 136
    for folder in (real_data / "hyperkinesia").glob("*all"):
        (tmp_path / folder.name).symlink_to(folder)
    bare = open_cohort(tmp_path).cases
    names = {"NegCtrl": "normal", "PosCtrl": "hyperkinesia"}
    assert {c.source.fingerprint(): names[c.label] for c in bare} == {c.source.fingerprint(): c.label for c in listed}
    assert len({case.patient for case in bare}) == 10
