"""`segment` and `measure`, from a phantom patient's files to a viewer's and back."""

import json
import shutil
import subprocess

import highdicom
import nibabel
import numpy as np
import pandas as pd
import pydicom
import pytest
from pydicom.sr.codedict import codes
from scipy import ndimage
from typer.testing import CliRunner

from flwr_cardio import ReadingOptions, measure, segment
from flwr_cardio.cli.main import app
from flwr_cardio.data import phantom
from flwr_cardio.data.cohort import open_cohort
from flwr_cardio.errors import OutputError
from tools.support.exports import BEAT_MS, cine_datasets, save

HOSTILE = "=cmd|calc"


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """`in` holds one heart as DICOM of a man of 2 m², and as a NIfTI pair of unknown size. `out` holds the results."""
    root = tmp_path_factory.mktemp("viewer")
    study = phantom.PhantomSource(phantom.draw_patient(7, 3), phantom.draw_scanner(7, 1)).read()
    spacing = study.spacing.row, study.spacing.column, study.spacing.slices[0]
    body = {"PatientSex": "M", "PatientSize": 1.8, "PatientWeight": 80}
    images = np.interp(study.images[::3], (0, study.images.max()), (0, 4000)).astype(np.uint16)
    save(cine_datasets(images, HOSTILE, spacing=spacing, **body), root / "in/dicom")
    affine = np.diag([spacing[1], spacing[0], spacing[2], 1])
    for phase, frame in zip(("ED", "ES"), sorted(study.masks, key=lambda n: -np.sum(study.masks[n] == 3)), strict=True):
        nibabel.save(nibabel.Nifti1Image(study.images[frame].T, affine), root / f"in/pair_{phase}.nii.gz")
    segment(root / "in", root / "out", dicom=True, image=True)
    return root


@pytest.fixture(scope="module")
def table(root):
    measure(root / "in", root / "volumes.csv", dicom=root / "out")
    return pd.read_csv(root / "volumes.csv", index_col="id")


def masks_in(root, name):
    file = nibabel.load(root / f"out/{name}.nii.gz")
    return np.asarray(file.dataobj), np.prod(file.header.get_zooms()[:3]) / 1000


def test_the_table_holds_the_volumes_of_the_masks_indexed_only_where_the_body_is_known(root, table):
    cine, pair = table.loc["'=cmd_calc"], table.loc["pair"]
    masks, voxel_ml = masks_in(root, "=cmd_calc")
    lv, muscle = (voxel_ml * np.sum(masks == value, axis=(0, 1, 2)) for value in (3, 2))
    edv, esv = lv[int(cine.lv_ed_frame) - 1], lv[int(cine.lv_es_frame) - 1]
    expected = {
        "lv_edv_ml": edv,
        "lv_sv_ml_m2": (edv - esv) / 2,
        "lv_ef_percent": 100 - 100 * esv / edv,
        "lv_output_l_min": (edv - esv) * 60 / BEAT_MS,
        "lv_mass_g": 1.05 * muscle[int(cine.lv_ed_frame) - 1],
    }
    assert cine[list(expected)].to_dict() == pytest.approx(expected, rel=0.01)
    assert cine.patient == f"'{HOSTILE}"
    assert pair.filter(like="_m2").isna().all()
    assert pair.filter(like="output").isna().all()
    assert table.filter(regex=r"aha\d\d_ed_mm").stack().between(3, 25).sum() == 2 * 16


def test_the_structured_report_holds_the_tables_figures_and_refers_to_the_images(root, table):
    report, row = highdicom.sr.srread(root / "out/=cmd_calc/measurements.dcm"), table.loc["'=cmd_calc"]
    lv, _, myocardium = report.content.get_image_measurement_groups()
    volumes = lv.get_measurements(name=codes.LN.LeftVentricularEDVolume)
    assert {own.unit.value: own.value for own in volumes} == {"ml": row.lv_edv_ml, "ml/m2": row.lv_edv_ml_m2}
    septum = [
        own.value
        for own in myocardium.get_measurements(name=codes.DCM.WallThickness)
        if own.finding_sites[0].value == codes.SCT.LeftVentricleMidInferoseptalSegment
    ]
    assert septum == [row.aha09_ed_mm, row.aha09_es_mm]
    images = {own.SOPInstanceUID: own for own in map(pydicom.dcmread, (root / "in/dicom").iterdir())}
    sources = [images[own.referenced_sop_instance_uid] for own in lv.source_images]
    assert {(own.InstanceNumber - 1) % own.CardiacNumberOfImages + 1 for own in sources} == {
        row.lv_ed_frame,
        row.lv_es_frame,
    }
    assert (report.PatientID, report.StudyInstanceUID) == (HOSTILE, sources[0].StudyInstanceUID)


def test_each_spoilt_number_of_a_structured_report_is_qualified(root, table):
    def qualifiers(name):
        groups = highdicom.sr.srread(root / f"out/{name}/measurements.dcm").content.get_image_measurement_groups()
        return {own.qualifier and own.qualifier.meaning for group in groups for own in group.get_measurements()}

    assert table.unreliable.fillna("").tolist() == ["lv rv myocardium", ""]
    assert (qualifiers("=cmd_calc"), qualifiers("pair")) == ({"Value indeterminate"}, {None})


@pytest.mark.skipif(not shutil.which("dciodvfy"), reason="needs dciodvfy, from dicom3tools")
def test_an_independent_validator_finds_no_error(root, table):
    files = [
        *root.glob("out/*/*_ES.dcm"),
        *root.glob("out/*/measurements.dcm"),
        *root.glob("out/*/images/*2_slice01.dcm"),
    ]
    assert len(files) == 5
    for file in files:
        assert "Error" not in subprocess.run(["dciodvfy", file], capture_output=True, text=True, check=False).stderr


def test_the_image_matches_the_masks_and_the_derived_dicom_matches_its_source(root):
    image, masks = (nibabel.load(root / f"out/=cmd_calc{ending}.nii.gz") for ending in ("_image", ""))
    cine, pair = (case.source.read() for case in open_cohort(root / "in").cases)
    assert np.array_equal(image.affine, masks.affine)
    assert np.array_equal(np.asarray(image.dataobj).T, cine.images)
    volume = highdicom.get_volume_from_series([pydicom.dcmread(file) for file in root.glob("out/pair/images/frame02*")])
    in_ras = np.diag([-1, -1, 1, 1]) @ volume.affine
    places = nibabel.affines.apply_affine(np.linalg.inv(pair.affine) @ in_ras, np.argwhere(np.ones(volume.shape)))
    original = pair.images[1].T[tuple(places.round().astype(int).T)]
    assert np.corrcoef(original, volume.array.ravel())[0, 1] > 0.9999


@pytest.mark.parametrize(("study", "name"), [("dicom", "=cmd_calc"), ("pair_ED.nii.gz", "pair")])
def test_a_corrected_segmentation_counts_wherever_the_untouched_files_lie(root, table, tmp_path, study, name):
    out = shutil.copytree(root / "out", tmp_path / "out")
    (file,) = (out / name).glob("*_ES.dcm")
    edited = pydicom.dcmread(file)
    numbers = [
        item.SegmentIdentificationSequence[0].ReferencedSegmentNumber
        for item in edited.PerFrameFunctionalGroupsSequence
    ]
    pixels, cavity = edited.pixel_array.copy(), np.equal(numbers, 3)
    pixels[cavity] = [ndimage.binary_erosion(image) for image in pixels[cavity]]
    edited.PixelData = pydicom.pixels.pack_bits(pixels)
    edited.save_as(file)
    (row,) = measure(root / "in" / study, options=ReadingOptions(masks=out))
    assert row.corrected_frames == [row.frames["lv_es_frame"]] == [int(file.name[14:16])]
    assert row.figures["lv_esv_ml"] == pytest.approx(pixels[cavity].sum() * masks_in(root, name)[1], rel=0.01)
    with pytest.raises(OutputError, match=f"edited since: {name}/{file.name}"):
        segment(root / "in" / study, out, dicom=True)


def test_images_are_not_written_among_the_studies(root):
    with pytest.raises(OutputError, match="would count as more studies"):
        segment(root / "in", root / "in/contours", image=True)


def test_no_table_is_lost_and_lost_input_sets_the_exit_status(root, table, tmp_path):
    for file in root.glob("in/pair*"):
        shutil.copy(file, tmp_path)
    (tmp_path / "broken.nii.gz").write_bytes(b"nonsense")
    noise = np.random.default_rng(0).integers(100, 200, (32, 32, 4, 5), np.int16)
    nibabel.save(nibabel.Nifti1Image(noise, np.diag([2, 2, 8, 1])), tmp_path / "noise.nii.gz")
    out = shutil.copy(root / "volumes.csv", tmp_path / "volumes.csv")
    result = CliRunner().invoke(app, ["measure", str(tmp_path), "--out", str(out), "--json"])
    assert result.exit_code == 3
    assert [row["quality"] == "not outlined" for row in json.loads(result.stdout)] == [True, False]
    assert pd.read_csv(out).lv_edv_ml.isna().tolist() == [True, False]
    assert (tmp_path / "volumes-earlier-1.csv").read_bytes() == (root / "volumes.csv").read_bytes()
    (tmp_path / "labels.csv").write_text("id,label\n")
    with pytest.raises(OutputError, match="no table that `measure` wrote"):
        measure(tmp_path, tmp_path / "labels.csv")
