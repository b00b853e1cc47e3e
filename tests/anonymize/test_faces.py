import json

import nibabel
import numpy as np
import pytest
from nibabel.affines import apply_affine
from scipy import ndimage
from scipy.spatial.transform import Rotation

from flwr_cardio.anonymisation.faces.atlas import atlas
from flwr_cardio.anonymisation.faces.face import compare
from flwr_cardio.api.deface import deface
from flwr_cardio.data import phantom
from flwr_cardio.errors import DataError


def ball(points, centre, radius):
    return np.linalg.norm(points - centre, axis=-1) <= radius


def eyes(points):
    return ball(points, (33, 59, -37), 12) | ball(points, (-33, 59, -37), 12)


def test_a_tilted_head_with_permuted_axes_and_a_wrong_header_loses_only_its_face(tmp_path):
    """The brain is the atlas's own in another contrast, so this tests the search and the file, not real anatomy."""
    picture, distance = atlas()
    tilt = Rotation.from_euler("xz", (12, -8), degrees=True).as_matrix() / 0.88
    points = 2.5 * (np.moveaxis(np.indices((76, 92, 104)), 0, -1) - (38, 48, 66)) @ tilt.T
    away, neck = distance.at(points, 99), ball(points * (1, 1, 0), (0, -10, 0), 60) & (points[..., 2] < -50)
    brain, face = away < 1, eyes(points) | ball(points, (0, 88, -55), 14)
    flesh = (away > 6) & ((away < 15) | neck | ball(points, (0, 35, -65), 50))
    voxels = np.select([brain, face, flesh], [1200 - 900 * picture.at(points, 0), 1100, 700], 0)
    voxels += np.random.default_rng(0).uniform(1, 40, voxels.shape)
    voxels, brain, face = (own.transpose(2, 0, 1)[::-1, :, ::-1] for own in (voxels.astype(np.int16), brain, face))
    image = nibabel.Nifti1Image(voxels, np.diag([2.5, 2.5, 2.5, 1]))
    image.header.set_slope_inter(0.37, 5)
    image.header["descrip"] = b"MARKER"
    image.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", b"MARKER"))
    nibabel.save(image, tmp_path / "head.nii")

    result = deface(tmp_path / "head.nii", tmp_path / "out.nii", report=tmp_path / "report.html")
    before, after = (nibabel.load(tmp_path / name) for name in ("head.nii", "out.nii"))
    changed = before.get_fdata() != after.get_fdata()
    assert not changed[brain].any()
    assert np.ptp(after.get_fdata()[face]) == 0
    assert result.voxels_changed == changed.sum()
    assert (after.get_data_dtype(), after.affine.tolist()) == (np.int16, before.affine.tolist())
    assert b"MARKER" not in (tmp_path / "out.nii").read_bytes()
    assert (tmp_path / "report.html").read_text().count("data:image/png") == 8


@pytest.mark.parametrize("thin", [False, True])
def test_a_chest_is_refused(tmp_path, thin):
    chest = phantom.PhantomSource(phantom.draw_patient(0, 0), phantom.draw_scanner(0, 0)).read().images[0].T
    voxels = ndimage.zoom(chest, (1, 1, 8), order=1) if thin else chest
    nibabel.save(nibabel.Nifti1Image(voxels, np.diag([2, 2, 3 if thin else 10, 1])), tmp_path / "chest.nii")
    with pytest.raises(DataError, match="No whole brain was found" if thin else "whole head"):
        deface(tmp_path / "chest.nii", tmp_path / "out.nii")
    assert not (tmp_path / "out.nii").exists()


def test_the_similarity_measures_on_a_case_worked_by_hand():
    found = compare(np.array([[[2.0], [3.0]]]), np.array([[[0.0], [3.0]]]))
    assert tuple(vars(found).values()) == pytest.approx((4, 81, 9 / np.sqrt(13 * 9), np.sqrt(0.5)))


def test_colin27_keeps_its_brain_and_loses_its_eyes(real_data, tmp_path, command):
    head, brain = (nibabel.load(real_data / "head" / name) for name in ("ch2.nii.gz", "ch2bet.nii.gz"))
    head, brain = (image.as_reoriented([[2, -1], [0, -1], [1, 1]]) for image in (head, brain))
    nibabel.save(head, tmp_path / "head.nii")
    done = command("deface", tmp_path / "head.nii", tmp_path / "out.nii.gz", "--json")
    assert 0.8 < json.loads(done.stdout)["similarity"]["normalised_cross_correlation"] < 1
    after, inside = np.asarray(nibabel.load(tmp_path / "out.nii.gz").dataobj), np.asarray(brain.dataobj) > 0
    assert np.array_equal(after[inside], np.asarray(head.dataobj)[inside])
    assert not eyes(apply_affine(head.affine, np.argwhere(after))).any()
