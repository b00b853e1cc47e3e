"""The files that `segment` writes, and which earlier ones it may replace."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path

from flwr_cardio.data.readers.dicom.source import DicomSource
from flwr_cardio.data.readers.nifti import IMAGE_ENDING, is_untouched, write_images, write_masks
from flwr_cardio.data.study import Case, Skipped
from flwr_cardio.data.tree import File
from flwr_cardio.errors import OutputError, listing, writing
from flwr_cardio.imaging.preprocess import Measured, Preprocessor
from flwr_cardio.parallel import map_on_all_cores


@dataclass(frozen=True)
class ContourFolder:
    out: Path
    image: bool
    dicom: bool

    def nifti_files(self, case: Case) -> list[Path]:
        """The masks, and then the image if it is wanted."""
        return [self.out / f"{case.id}{ending}" for ending in (".nii.gz", *[IMAGE_ENDING] * self.image)]

    def check(self, path: Path, cases: Sequence[Case]) -> None:
        """A file of one of our names may be the cine itself, another study's, or hold someone's corrections."""
        copies = self.image or (self.dicom and not all(isinstance(case.source, DicomSource) for case in cases))
        if copies and self.out.resolve().is_relative_to(path.expanduser().resolve()):
            raise OutputError(
                f"The images written to {self.out} would count as more studies. Give an `--out` outside {path}."
            )
        if not os.path.exists(self.out):  # noqa: PTH110  (False where its folder is locked)
            return
        kept = chain.from_iterable(map_on_all_cores(self._foreign_files, cases, "Checking earlier masks"))
        if names := [file.relative_to(self.out).as_posix() for file in kept]:
            raise OutputError(
                f"These files in {self.out} are another study's, were not written by `segment`, or were edited since: "
                f"{listing(names)}. Nothing was overwritten. Give another `--out`, or move them away."
            )

    def _foreign_files(self, case: Case) -> list[Path]:
        present = filter(os.path.exists, self.nifti_files(case))
        foreign = [file for file in present if not is_untouched(File(file.as_posix()), case.source.fingerprint())]
        if self.dicom:
            from flwr_cardio.pacs.files import foreign_segmentations  # highdicom takes a second to import.

            foreign += foreign_segmentations(self.out, case)
        return foreign

    def segment(self, preprocessor: Preprocessor, case: Case) -> Measured | Skipped:
        result = preprocessor.measure(case)
        if isinstance(result, Measured):
            study, masks = result.analysis.outlined(case.source.read())
            files, origin = self.nifti_files(case), case.source.fingerprint()
            with writing(self.out, "--out"):
                write_masks(files[0], masks, study, origin)
                if self.image:
                    write_images(files[1], study, origin)
        return result

    def write_dicom(self, studies: Sequence[Measured]) -> list[Path | Skipped]:
        """In processes, since unlike a network pydicom holds the GIL."""
        from flwr_cardio.pacs.files import write_segmentations

        return list(map_on_all_cores(partial(write_segmentations, self.out), studies, "Writing DICOM"))
