"""See what a folder holds, as training would see it."""

from pathlib import Path

from flwr_cardio.data.cohort.inspection import Inspection, inspect_cohort
from flwr_cardio.data.readers.options import ReadingOptions
from flwr_cardio.errors import OutputError, writing
from flwr_cardio.files import is_replaceable, write_atomically
from flwr_cardio.report.contact_sheet import contact_sheet, thumbnails

SHEET_MARK = "<title>Contact sheet"


def inspect(path: Path, options: ReadingOptions | None = None, report: Path | None = None) -> Inspection:
    """List the studies in a folder. Each is read in full, so that a damaged one shows.

    Args:
        path: A study, or a folder of studies.
        options: How to read them.
        report: Where to write a contact sheet, as HTML.

    Returns:
        The studies, what was left out and why, and what would mislead training.

    Raises:
        CardioError: No study can be read, or the contact sheet cannot be written.

    Examples:
        >>> [study.id for study in inspect(Path("studies")).studies]
    """
    if report is not None and not is_replaceable(report.expanduser(), SHEET_MARK):
        raise OutputError(f"{report} exists, and is no contact sheet. Give another `--report`.")
    found, pictures = inspect_cohort(path, options, thumbnails if report else None)
    if report is not None:
        page = contact_sheet(list(zip(found.studies, pictures, strict=True)), found.skipped, found.warnings)
        with writing(report, "--report"):
            write_atomically(report.expanduser(), page.encode(errors="replace"))
    return found
