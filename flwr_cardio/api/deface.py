"""Remove the face from a head volume."""

import gzip
from pathlib import Path

from flwr_cardio.anonymisation.faces.head import Defaced, remove_face
from flwr_cardio.anonymisation.faces.views import views
from flwr_cardio.anonymisation.output import check_apart, write_new
from flwr_cardio.data.readers import nifti
from flwr_cardio.errors import DataError, OutputError


def deface(path: Path, out: Path, *, report: Path | None = None, overwrite: bool = False) -> Defaced:
    """Write a copy of a head's MRI without the face and the eyes.

    The copy keeps the grid, the data type and every other voxel, and loses the header's text and extensions.

    Args:
        path: The head, as NIfTI.
        out: The .nii or .nii.gz file to write.
        report: Where to write a page that shows the head before and after.
        overwrite: Whether to replace a file that holds something else.

    Returns:
        How many voxels changed, how well the atlas fitted, and how alike the two volumes are.

    Raises:
        CardioError: The file is not a head, or the copy cannot be written.

    Examples:
        >>> deface(Path("head.nii.gz"), Path("defaced.nii.gz")).voxels_changed
    """
    if not (path.is_file() and nifti.SUFFIX.search(path.name)):
        raise DataError(f"{path} is not a .nii or .nii.gz file. Give one head; convert DICOM first, as with dcm2niix.")
    if not nifti.SUFFIX.search(out.name):
        raise OutputError(f"The copy is written as NIfTI. Give {out} the ending .nii or .nii.gz.")
    check_apart([path], [out, report])
    head = remove_face(path)
    contents = {out: gzip.compress(head.nifti, 3, mtime=0) if out.suffix.casefold() == ".gz" else head.nifti}
    if report:
        from flwr_cardio.report.defacing import defacing_page

        before, after = (views(volume, head.fit, head.before) for volume in (head.before, head.after))
        contents[report] = defacing_page(head.summary, before, after).encode()
    write_new(contents, overwrite=overwrite)
    return head.summary
