"""Cines saved as PNG or JPEG frames, ordered by the numbers in their names."""

import io
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import PIL.Image

from flwr_cardio.data.readers.depths import slice_depths
from flwr_cardio.data.readers.findings import Findings, Found
from flwr_cardio.data.readers.options import GIVE_SPACING
from flwr_cardio.data.readers.timing import Timing, align, counted, spread_over_beat
from flwr_cardio.data.readers.views import named_view
from flwr_cardio.data.study import MIN_FRAMES, Case, Images, Skipped, Spacing, Study, check_voxel_count
from flwr_cardio.data.tree import File, digest, group_by
from flwr_cardio.errors import DataError

MAX_FRAMES = 100
_SLICE = re.compile(r"(?<![a-z])(?:slice|sl|sax?|z|s(?=\d+[ _-]?[ftp]))[ _-]?(\d+)", re.IGNORECASE)
_PATIENT = re.compile(r"(?:patient|pat|p|case|subject|sub)[ _-]?\d+(?=.*\d)", re.IGNORECASE)
_NO_CINE = re.compile(r"mask|label|contour|screen|(?<![a-z])(gt|seg)(?![a-z])", re.IGNORECASE)


@dataclass(frozen=True)
class PictureSource:
    slices: tuple[tuple[File, ...], ...]
    places: tuple[tuple[float, ...], ...]
    frames: int
    spacing: Spacing
    warnings: tuple[str, ...]
    lost: tuple[str, ...]

    def fingerprint(self) -> str:
        return digest(
            (file for own in self.slices for file in own), (self.places, self.frames, self.spacing, self.lost)
        )

    def read(self) -> Study:
        shape = _decode(self.slices[0][0], self.frames * len(self.slices)).shape
        volume = np.empty((self.frames, len(self.slices), *shape), np.float32)
        for index, (files, places) in enumerate(zip(self.slices, self.places, strict=True)):
            images = [_decode(file, self.frames * len(self.slices)) for file in files]
            for file, image in zip(files, images, strict=True):
                if image.shape != shape:
                    raise DataError(f"{file.name} differs in size from the other frames. Export them all alike.")
            spread_over_beat(images, places, volume[:, index])
        return Study(volume, self.spacing, warnings=self.warnings, lost=self.lost)


def find_studies(files: Sequence[File], spacing: tuple[float, float, float] | None, findings: Findings) -> None:
    for (folder, prefix), own in group_by(files, _study_of).items():
        alike = group_by(own, lambda file: re.sub(r"\d+", "#", file.name.casefold()))
        name = prefix or folder.rpartition("/")[2]
        wanted = [same for form, same in alike.items() if "#" in form and not _NO_CINE.search(f"{name}/{form}")]
        frames = max(wanted, key=len, default=[])
        if len(frames) < MIN_FRAMES:
            frames = []
        reason = "It is a picture that belongs to no run of numbered frames."
        findings.set_aside += [Skipped(str(file), reason) for file in sorted(set(own) - set(frames))]
        try:
            if frames:
                view = named_view(f"{name} {frames[0].name}") or "short-axis"
                case = Case(name, name, _lay_out(frames, spacing), view=view)
                findings.found.append(Found(case, tuple(map(str, frames))))
        except DataError as error:
            findings.skipped.append(Skipped(folder, str(error)))


def _study_of(file: File) -> tuple[str, str]:
    above, _, name = file.folder.rpartition("/")
    patient = _PATIENT.match(file.name.rpartition(".")[0])
    return above if _SLICE.fullmatch(name) else file.folder, patient[0] if patient else ""


def _lay_out(files: Sequence[File], spacing: tuple[float, float, float] | None) -> PictureSource:
    if spacing is None:
        raise DataError(f"Pictures do not state their spacing. {GIVE_SPACING}")
    slices, numbers = [], []
    for file in files:
        stem = file.name.rpartition(".")[0]
        match = _SLICE.search(stem) or _SLICE.fullmatch(file.folder.rpartition("/")[2])
        slices.append(int(match[1]) if match else 0)
        numbers.append([int(number) for number in re.findall(r"\d+", _SLICE.sub("", stem))])
    varying = [column for column in zip(*numbers, strict=False) if len(set(column)) > 1]
    by_place = dict(zip(zip(slices, varying[0], strict=True), files, strict=True)) if len(varying) == 1 else {}
    times = {index: [time for _, time in own] for index, own in group_by(sorted(by_place), lambda key: key[0]).items()}
    if len(by_place) != len(files) or not MIN_FRAMES <= max(map(len, times.values())) <= MAX_FRAMES:
        raise DataError("The names do not tell slices from frames. Name the pictures like slice01_frame01.png.")

    whole = {index: own for index, own in times.items() if len(own) >= MIN_FRAMES}
    start = min(own[0] for own in whole.values())
    # Frames are numbered afresh in each slice, or straight through the stack.
    afresh = max(own[0] for own in whole.values()) < min(own[-1] for own in whole.values())
    clock = align([Timing([time - start for time in own], anchored=afresh) for own in whole.values()])
    kept = {index: places for index, places in zip(whole, clock.places, strict=True) if places}
    if not kept:
        raise DataError("Too many frame numbers are missing. Export the whole heartbeat.")
    depths = slice_depths([index * spacing[2] for index in kept], spacing[2])
    stills = counted({"Slices left out because they hold only one or two images": len(times) - len(whole)})
    return PictureSource(
        slices=tuple(tuple(by_place[index, time] for time in whole[index]) for index in kept),
        places=tuple(kept.values()),
        frames=clock.frames,
        spacing=Spacing(spacing[0], spacing[1], depths.mm),
        warnings=(*clock.warnings, *depths.warnings, *stills),
        lost=(*clock.lost, *depths.lost, *stills),
    )


def _decode(file: File, images_in_study: int) -> Images:
    try:
        with PIL.Image.open(io.BytesIO(file.read()), formats=("PNG", "JPEG")) as picture:
            check_voxel_count(picture.width * picture.height * images_in_study)
            return np.asarray(picture.convert("F"), np.float32)
    except (OSError, ValueError, SyntaxError, PIL.Image.DecompressionBombError) as error:
        raise DataError(f"{file.name} is damaged or too large, and cannot be decoded. Export it again.") from error
