"""The ACDC challenge's layout: a folder for each patient, with a 4D cine, masks by frame and `Info.cfg`."""

import re
from collections.abc import Iterable
from pathlib import Path

from flwr_cardio.data.nifti import stem
from flwr_cardio.data.study import Covariates
from flwr_cardio.errors import DataError

INFO_NAME = "info.cfg"
CINE_SUFFIX = re.compile(r"_4d$", re.IGNORECASE)
FRAME_FILE = re.compile(r"(?P<cine>.+)_frame(?P<number>\d+)(?P<mask>_gt)?", re.IGNORECASE)


def cine_name(path: Path) -> str:
    return CINE_SUFFIX.sub("", stem(path))


def frame_files(cine: Path, neighbours: Iterable[Path]) -> tuple[dict[int, Path], list[Path]]:
    """The cine's masks by frame, from 0, and all its single-frame files, which are no studies of their own."""
    masks, files = {}, []
    for path in neighbours:
        match = FRAME_FILE.fullmatch(stem(path))
        if match and match["cine"].casefold() == cine_name(cine).casefold():
            files.append(path)
            if match["mask"]:
                masks[int(match["number"]) - 1] = path
    return masks, files


def read_info(path: Path) -> tuple[str | None, Covariates]:
    """The label and covariates. `ED` and `ES` are annotations, which a new patient lacks, so they are not read."""
    lines = path.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    pairs = (re.split("[:=]", line, maxsplit=1) for line in lines)
    fields = {pair[0].strip().casefold(): pair[1].strip().strip("\"'") for pair in pairs if len(pair) == 2}
    try:
        height, weight = (
            float(fields[key].replace(",", ".")) if fields.get(key) else None for key in ("height", "weight")
        )
    except ValueError as error:
        raise DataError(f"Height or Weight in {path.name} is not a number. Give cm and kg, without units.") from error
    return fields.get("group") or None, Covariates(height_cm=height, weight_kg=weight)
