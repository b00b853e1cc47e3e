"""All of a case but its pixels, as it travels with an encrypted study, and the folder that it becomes again."""

import math
import zlib
from pathlib import Path
from typing import Annotated, Self

import numpy as np
from pydantic import Field

from flwr_cardio.crypto.wire import WireModel
from flwr_cardio.data.readers import nifti
from flwr_cardio.data.readers.nifti.extension import CineFacts
from flwr_cardio.data.study import Case, Covariates, Images, Masks, Study
from flwr_cardio.errors import DataError
from flwr_cardio.files import write_atomically


class Record(WireModel):
    id: Annotated[str, Field(pattern=r'^[^.\x00-\x1f/\\:*?"<>|][^\x00-\x1f/\\:*?"<>|]*$')]
    """It names a folder, and comes from another hospital."""
    patient: str
    label: str | None
    covariates: Covariates
    warnings: tuple[str, ...]
    facts: CineFacts
    masks: dict[int, bytes]
    """By frame, compressed."""

    @classmethod
    def of(cls, case: Case, study: Study) -> Self:
        return cls(
            id=_as_text(case.id),
            patient=_as_text(case.patient),
            label=case.label and _as_text(case.label),
            covariates=case.covariates,
            warnings=tuple(map(_as_text, case.warnings)),
            facts=CineFacts.of(case, study),
            masks={int(frame): zlib.compress(mask.tobytes()) for frame, mask in study.masks.items()},
        )

    def write(self, images: Images, folder: Path) -> None:
        """In ACDC's layout. The folder's name is the study's id, and only `Info.cfg` says more of the patient."""
        study = self.facts.study(images)
        nifti.write_cine(folder / "cine_4d.nii.gz", images, self.facts)
        for frame in self.masks:
            nifti.write_masks(folder / f"cine_frame{frame + 1:02}_gt.nii.gz", self._mask(frame)[None], study)
        body = self.covariates
        fields = [("Patient", self.patient), ("Group", self.label), ("Age", body.age), ("Sex", body.sex)]
        fields += [("Height", body.height_cm), ("Weight", body.weight_kg), *(("Note", text) for text in self.warnings)]
        lines = (f"{name}: {' '.join(str(value).splitlines())}\n" for name, value in fields if value is not None)
        write_atomically(folder / "Info.cfg", "".join(lines).encode())

    def _mask(self, frame: int) -> Masks:
        shape = self.facts.shape[1:]
        try:
            values = zlib.decompressobj().decompress(self.masks[frame], math.prod(shape))
            return np.frombuffer(values, np.uint8).reshape(shape)
        except (zlib.error, ValueError) as error:
            raise DataError(f"The mask of frame {frame + 1} does not fit the cine. Encrypt the study again.") from error


def _as_text(name: str) -> str:
    """A file's name need not be UTF-8."""
    return name.encode(errors="surrogateescape").decode(errors="replace")
