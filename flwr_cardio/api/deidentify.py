"""Make a de-identified copy of a DICOM export."""

from pathlib import Path

from flwr_cardio.anonymisation.dicom.export import Deidentified, copy_export
from flwr_cardio.anonymisation.dicom.profile import Options as Options
from flwr_cardio.anonymisation.output import check_apart
from flwr_cardio.errors import DataError


def deidentify(
    path: Path,
    out: Path,
    options: Options | None = None,
    *,
    labels: Path | None = None,
    secret: Path | None = None,
    overwrite: bool = False,
) -> Deidentified:
    """Copy DICOM files and their labels without what identifies patients.

    Each file appears whole or not at all, and the same call completes an interrupted run.

    Args:
        path: A DICOM file, or a folder or zip archive of them.
        out: A new folder for the copy.
        options: Whether to shift dates, and to keep age, sex, height and weight.
        labels: A sheet of labels, which is copied under the new names.
        secret: The site's secret for pseudonyms, made if absent. By default, the user's own.
        overwrite: Whether to replace a labels sheet in `out` that differs from the new one.

    Returns:
        How many files were written, and which were held back and why.

    Raises:
        CardioError: No image can be released, or `out` holds other files or cannot be written.

    Examples:
        >>> deidentify(Path("export"), Path("copy"), Options(keep_characteristics=True)).held_back
    """
    options, path, out = options or Options(), path.expanduser().resolve(), out.expanduser().resolve()
    if not path.exists():
        raise DataError(f"{path} does not exist. Give a DICOM file, or a folder or zip archive of them.")
    if path.name.upper() == "DICOMDIR":
        path = path.parent
    check_apart([path, *filter(None, [labels])], [out])
    check_apart([path], [secret and secret.expanduser()])
    return copy_export(path, out, options, labels=labels, secret=secret, overwrite=overwrite)
