"""Write synthetic studies, so that every command can be tried without patient data."""

from pathlib import Path

from flwr_cardio.data.phantom import PhantomSource, draw_patient, draw_scanner
from flwr_cardio.data.readers.record import Record
from flwr_cardio.data.study import Case
from flwr_cardio.errors import OutputError, SettingsError, writing
from flwr_cardio.progress import progress


def phantom(out: Path, patients: int = 5, *, seed: int = 1) -> list[Path]:
    """Write synthetic patients, each as a folder with a cine, its true contours and its diagnosis.

    Args:
        out: A new or empty folder.
        patients: How many. Any five in a row have one of each diagnosis.
        seed: Fixes the patients and their scanner. `simulate` trains on those of its own `seed`, which is 0 by default.

    Returns:
        Each patient's folder.

    Raises:
        CardioError: A number is out of range, or `out` is not empty or cannot be written.

    Examples:
        >>> phantom(Path("new-patients"), 3)
    """
    if patients < 1 or seed < 0:
        raise SettingsError("Ask for at least one patient, with a seed of 0 or more.")
    out, scanner = out.expanduser(), draw_scanner(seed, 0)
    folders = [out / f"phantom{seed}-{index + 1:03}" for index in range(patients)]
    with writing(out), progress("Patients", patients) as advance:
        if out.exists() and any(out.iterdir()):
            raise OutputError(f"{out} is not empty. Give a new folder.")
        for index, folder in enumerate(folders):
            patient = draw_patient(seed, index)
            case = Case(folder.name, folder.name, PhantomSource(patient, scanner), patient.label, patient.covariates)
            study = case.source.read()
            Record.of(case, study).write(study.images, folder)
            advance("")
    return folders
