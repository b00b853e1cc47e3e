"""Closed and full outputs, power cuts and devices."""

import os
import stat
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from flwr_cardio.errors import SettingsError
from flwr_cardio.files import write_atomically, write_together
from flwr_cardio.models.weights import best_device

PROGRAM = [sys.executable, "-m", "flwr_cardio"]


@pytest.mark.parametrize(("option", "redirection"), [("--version", ">&-"), ("--help", ">/dev/full")])
def test_an_output_that_takes_nothing_gives_one_message(option, redirection):
    if "/" in redirection and not Path(redirection[1:]).exists():
        pytest.skip("needs /dev/full")
    result = subprocess.run(["sh", "-c", f'"$@" {redirection}', "sh", *PROGRAM, option], capture_output=True, text=True)
    (message,) = result.stderr.splitlines()
    assert message.startswith("Error: Cannot write to standard output")
    assert result.returncode == 1


def test_a_reader_that_has_left_ends_the_command_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    result = subprocess.run([*PROGRAM, "--version"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (result.returncode, result.stderr) == (141, b"")


def test_a_written_file_and_its_new_folders_outlast_a_power_cut(tmp_path, monkeypatch):
    def fsync(descriptor):
        status = os.fstat(descriptor)
        synced.append((status.st_ino, stat.S_ISDIR(status.st_mode), file.exists()))

    file, synced = tmp_path / "runs/1/state", []
    monkeypatch.setattr(os, "fsync", fsync)
    write_atomically(file, b"pad")
    assert synced == [
        (file.stat().st_ino, False, False),
        *((own.stat().st_ino, True, True) for own in file.parents[:3]),
    ]


def test_files_written_together_reach_the_disk_before_any_is_named_and_their_folder_once(tmp_path, monkeypatch):
    def fsync(descriptor):
        status = os.fstat(descriptor)
        synced.append((status.st_ino, sum(map(Path.exists, files))))

    files, synced = [tmp_path / name for name in "abc"], []
    monkeypatch.setattr(os, "fsync", fsync)
    write_together((file, file.name.encode()) for file in files)
    assert synced == [*((file.stat().st_ino, 0) for file in files), (tmp_path.stat().st_ino, 3)]
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"a": "a", "b": "b", "c": "c"}


def test_the_environment_can_force_the_cpu(monkeypatch):
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda check_available: torch.device("mps"))
    for wanted, device in {"": "mps", "auto": "mps", "CPU ": "cpu"}.items():
        monkeypatch.setenv("FLWR_CARDIO_DEVICE", wanted)
        assert best_device().type == device
    monkeypatch.setenv("FLWR_CARDIO_DEVICE", "tpu")
    with pytest.raises(SettingsError, match="Set it to `cpu`"):
        best_device()
