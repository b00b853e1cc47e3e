"""`keygen`, `encrypt` and `decrypt`, from a hospital's files to the other hospital's."""

import errno
import shutil
import stat
from dataclasses import replace

import nibabel
import numpy as np
import pytest
from typer.testing import CliRunner

from flwr_cardio.api.encrypt import decrypt, encrypt
from flwr_cardio.api.study_keys import keygen
from flwr_cardio.cli.main import app
from flwr_cardio.crypto.studies.key_files import read_private_key, read_public_key
from flwr_cardio.crypto.studies.study_file import write_study
from flwr_cardio.data.cohort import open_cohort
from flwr_cardio.data.readers import record
from flwr_cardio.data.readers.options import ReadingOptions
from flwr_cardio.errors import DataError, OutputError, SettingsError
from tools.support.exports import cine_datasets, save

IMAGES = np.random.default_rng(0).integers(1, 4000, (6, 5, 8, 6)).astype(np.uint16)
MARKER = "Zebediah"


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")
    for name in "ab":
        keygen(folder / f"{name}.key", 2048)
    return folder


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """ACDC's layout, but with slices on the first axis."""
    folder = tmp_path_factory.mktemp("original") / MARKER
    folder.mkdir()
    affine, volume = np.diag([8, 1.4, 1.3, 1]), IMAGES.transpose(1, 3, 2, 0)
    nibabel.save(nibabel.Nifti1Image(volume, affine), folder / f"{MARKER}_4d.nii.gz")
    mask = (volume[..., 2] % 4).astype(np.uint8)
    nibabel.save(nibabel.Nifti1Image(mask, affine), folder / f"{MARKER}_frame03_gt.nii.gz")
    (folder / "Info.cfg").write_text(f"Group: {MARKER}itis\nHeight: 171.5\nWeight: 80\n")
    return folder


@pytest.fixture(scope="module")
def encrypted(tmp_path_factory, keys, original):
    return encrypt(original, tmp_path_factory.mktemp("sent"), key=keys / "a.key").written[MARKER]


def assert_same(before, after, options=None):
    (first,), (second,) = open_cohort(before, options, any_view=True).cases, open_cohort(after, any_view=True).cases
    for field in ("id", "label", "covariates", "view", "identified", "patient"):
        assert getattr(first, field) == getattr(second, field)
    np.testing.assert_equal(vars(first.source.read()), vars(second.source.read()))


def test_one_hospital_sends_a_study_to_another(keys, original, tmp_path):
    def run(*arguments):
        return CliRunner().invoke(app, list(map(str, arguments)))

    sent = run("encrypt", original, "--key", keys / "b.key", "--to", keys / "a.pub", "--out", tmp_path / "sent")
    (file,) = (tmp_path / "sent").iterdir()
    assert sent.stdout == f"{MARKER}\t{file}\n"
    assert MARKER.encode() not in file.name.encode() + file.read_bytes()
    refused = run("decrypt", file, "--key", keys / "a.key", "--out", tmp_path / "got")
    assert isinstance(refused.exception, DataError)
    assert not (tmp_path / "got").exists()
    got = run("decrypt", file.parent, "--key", keys / "a.key", "--from", keys / "b.pub", "--out", tmp_path / "got")
    assert got.exit_code == 0
    assert_same(original, tmp_path / "got")


@pytest.mark.parametrize("patient", ["P 007", "Anonymous"])
def test_dicom_keeps_what_nifti_cannot_state(keys, tmp_path, patient):
    datasets = cine_datasets(IMAGES, patient, spacing=(1.37, 1.41, 8), PatientAge="063Y", PatientSex="F")
    # Without the second slice, and one frame of another, which is then interpolated.
    save([dataset for number, dataset in enumerate(datasets) if number not in (*range(6, 12), 20)], tmp_path / "in")
    (tmp_path / "labels.csv").write_text(f"patient,label\n{patient},+ve\n")
    options = ReadingOptions.parse(labels=tmp_path / "labels.csv")
    study = open_cohort(tmp_path / "in").cases[0].source.read()
    assert len(set(study.spacing.slices)) > 1
    assert (study.images % 1).any()
    encrypt(tmp_path / "in", tmp_path / "sent", key=keys / "a.key", options=options)
    (folder,) = decrypt(tmp_path / "sent", tmp_path / "got", key=keys / "a.key").written.values()
    assert_same(tmp_path / "in", folder, options)

    image = nibabel.load(folder / "cine_4d.nii.gz")
    nibabel.save(image.slicer[::2], tmp_path / "resampled.nii")
    assert open_cohort(tmp_path / "resampled.nii").cases[0].source.read().spacing.column == pytest.approx(2.82)


def test_a_private_key_is_its_owners_and_replaces_nothing(keys, tmp_path):
    assert stat.S_IMODE((keys / "a.key").stat().st_mode) == 0o600
    assert read_public_key(keys / "a.pub") == read_private_key(keys / "a.key").public
    for taken in ("c.key", "d.pub"):
        (tmp_path / taken).write_text("precious")
        with pytest.raises(OutputError, match="exists"):
            keygen((tmp_path / taken).with_suffix(".key"), 2048)
    with pytest.raises(SettingsError, match="Name the private key's file"):
        keygen(tmp_path)
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"c.key": "precious", "d.pub": "precious"}


def test_a_damaged_public_or_misplaced_key_is_refused(keys, original, tmp_path):
    text = (keys / "a.key").read_text()
    at = text.index('"secret"') + 60
    (tmp_path / "bad.key").write_text(text[:at] + ("B" if text[at] == "A" else "A") + text[at + 1 :])
    for key, message in ((tmp_path / "bad.key", "damaged"), (keys / "a.pub", "public key"), (tmp_path, "Cannot read")):
        with pytest.raises(SettingsError, match=message):
            encrypt(original, tmp_path / "sent", key=key)
    with pytest.raises(OutputError, match="would leave"):
        encrypt(original, keys, key=keys / "a.key")


def test_a_bad_file_stops_no_other_and_nothing_is_overwritten(keys, encrypted, tmp_path):
    for name in ("1 renamed", "2 copy.cine"):
        shutil.copy(encrypted, tmp_path / name)
    (tmp_path / "0 cut.cine").write_bytes(encrypted.read_bytes()[:-9])
    (tmp_path / "notes.txt").write_text("Here they are.")
    done = decrypt(tmp_path, tmp_path / "got", key=keys / "a.key")
    assert list(done.written.values()) == list((tmp_path / "got").iterdir()) == [tmp_path / "got" / MARKER]
    cut, copy = done.failed
    assert "damaged" in cut.reason
    assert "exists" in copy.reason


def test_a_full_disk_leaves_no_half_of_a_study(keys, encrypted, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(record, "write_atomically", full)
    with pytest.raises(OutputError, match="No space"):
        decrypt(encrypted, tmp_path, key=keys / "a.key")
    assert not list(tmp_path.iterdir())


def test_an_id_cannot_name_a_place_outside_the_output(keys, original, tmp_path):
    key, (case,) = read_private_key(keys / "a.key"), open_cohort(original).cases
    study = replace(case.source.read(), masks={})
    attachment = record.Record.of(case, study).to_bytes().replace(b'"id":"', b'"id":"../', 1)
    (tmp_path / "sent").write_bytes(write_study(study.images, attachment, sender=key, recipient=key.public))
    assert not decrypt(tmp_path / "sent", tmp_path / "got", key=keys / "a.key").written
    assert [file.name for file in tmp_path.iterdir()] == ["sent"]
