"""A stack laid out as a study, whose pixels are decoded on demand."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flwr_cardio.data.readers import views
from flwr_cardio.data.readers.depths import slice_depths
from flwr_cardio.data.readers.dicom.header import Image
from flwr_cardio.data.readers.dicom.pixels import decode
from flwr_cardio.data.readers.dicom.runs import Run
from flwr_cardio.data.readers.dicom.stacks import APART, Stack
from flwr_cardio.data.readers.grid import Grid, common_grids, resample, stack_affine
from flwr_cardio.data.readers.timing import align, counted, spread_over_beat
from flwr_cardio.data.study import Spacing, Study, check_voxel_count
from flwr_cardio.data.tree import File, group_by
from flwr_cardio.errors import DataError

LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])
# A repeat replaces the earlier scan of its slice if it has this share of that one's frames.
WHOLE_ENOUGH = 0.9


@dataclass(frozen=True)
class DicomSource:
    slices: tuple[tuple[Image, ...], ...]
    places: tuple[tuple[float, ...], ...]
    """Where each of those images lies in the beat, in frames."""
    frames: int
    grids: tuple[Grid, ...]
    """The grid that each slice is put on."""
    spacing: Spacing
    affine: tuple[tuple[float, ...], ...] | None
    warnings: tuple[str, ...]
    lost: tuple[str, ...]

    def fingerprint(self) -> str:
        images = [(i.digest, i.number, i.rescale, i.encoding, i.beat_ms) for own in self.slices for i in own]
        grids = [own[0].grid for own in self.slices], self.grids
        layout = self.slices[0][0].acquisition, grids, self.places, self.frames, self.spacing, self.affine, self.lost
        return hashlib.sha256(repr((images, layout)).encode()).hexdigest()

    def read(self) -> Study:
        volume = np.empty((self.frames, len(self.slices), *self.grids[0].shape), np.float32)
        decoded: dict[tuple[File, int], NDArray[Any]] = {}
        by_file = group_by((image for own in self.slices for image in own), lambda image: image.file)
        for index, (own, places) in enumerate(zip(self.slices, self.places, strict=True)):
            for image in own:
                if together := by_file.pop(image.file, None):
                    decoded.update(zip(((i.file, i.number) for i in together), decode(together), strict=True))
            grid = own[0].grid
            pixels = [resample(decoded.pop((i.file, i.number)), grid, self.grids[index]) for i in own]
            spread_over_beat(pixels, places, volume[:, index])
        if self.slices[0][0].acquisition.inverted:
            np.subtract(volume.max(), volume, out=volume)
        affine = None if self.affine is None else np.array(self.affine)
        beat_ms = median(own[0].beat_ms for own in self.slices) or None
        return Study(
            volume,
            self.spacing,
            affine=affine,
            warnings=self.warnings,
            beat_ms=beat_ms,
            base_first=views.is_base_first(affine),
            lost=self.lost,
        )

    def locations(self) -> dict[tuple[str, int], tuple[int, int]]:
        """The frame and slice nearest to each image, by its instance UID and its number in its file."""
        return {
            (image.uid, image.number): (round(place) % self.frames, index)
            for index, (own, places) in enumerate(zip(self.slices, self.places, strict=True))
            for image, place in zip(own, places, strict=True)
        }


def lay_out(stack: Stack, *, duplicates: int, rivals: Sequence[Stack], damaged: int) -> DicomSource:
    """The other arguments tell what was dropped before. `rivals` are short-axis stacks that could not join it."""
    chosen = [_choose(runs) for runs in stack.slices]
    clock = align([run.timing for run in chosen])
    kept = [(run, places) for run, places in zip(chosen, clock.places, strict=True) if places]
    if not kept:
        raise DataError(
            "No slice has frames over a whole heartbeat. Export the whole series; if its files lie in several "
            "folders, give the folder above them."
        )
    firsts = [run.images[0] for run, _ in kept]
    if any(len(image.acquisition.pixel_mm) != 2 for image in firsts):
        raise DataError("The images state no pixel spacing, so nothing can be measured. Export the original series.")
    grids = common_grids([image.grid for image in firsts])
    check_voxel_count(clock.frames * len(kept) * math.prod(grids[0].shape))
    through = [stack.depth_of(image) for image in firsts]
    depths = slice_depths(through, firsts[0].plane.depth_mm)
    affine = LPS_TO_RAS @ stack_affine(grids, depths.mm[0])
    row_mm, column_mm = grids[0].pixel_mm.round(4).tolist()

    unlike = [stack.depth_of(runs[0].images[0]) for rival in rivals for runs in rival.slices]
    beyond = sum(min(abs(own - depth) for own in through) > APART * max(depths.mm) for depth in unlike)
    lost = counted(
        {
            "Short-axis slices of another angle or sequence, set aside although the stack lacks them": beyond,
            "Slices left out because they hold only one or two images": len(stack.positions) - len(stack.slices),
            "Damaged files that may hold its images": damaged,
        }
    )
    warnings = counted(
        {
            "Duplicate images, dropped": duplicates,
            "Short-axis slices of another stack, set aside": len(unlike) - beyond,
            "Slices scanned more than once, of which the last whole scan was kept": sum(
                len(runs) > 1 for runs in stack.slices
            ),
        }
    )
    warnings += [*lost, *sorted({run.warning for run, _ in kept} - {""}), *clock.warnings, *depths.warnings]
    if stack.view == ("short-axis", False):
        warnings.append(views.ASSUMED)
    return DicomSource(
        slices=tuple(tuple(run.images) for run, _ in kept),
        places=tuple(places for _, places in kept),
        frames=clock.frames,
        grids=tuple(grids),
        spacing=Spacing(row_mm, column_mm, depths.mm),
        affine=tuple(map(tuple, affine.tolist())) if firsts[0].plane.orientation else None,
        warnings=tuple(warnings),
        lost=(*lost, *clock.lost, *depths.lost),
    )


def _choose(runs: Sequence[Run]) -> Run:
    """A slice is scanned again because the first try was poor."""
    most = max(len(run.images) for run in runs)

    def lateness(run: Run) -> tuple[float, float, str, float, bytes]:
        image = run.images[0]
        return image.series.number, image.series.acquisition, image.clock_time, image.instance or 0, image.digest

    return max((run for run in runs if len(run.images) >= WHOLE_ENOUGH * most), key=lateness)
