"""What a NIfTI header cannot say of a cine, or only roughly, kept as JSON in an extension that other tools ignore."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated, Literal, Self

import nibabel
import numpy as np
from nibabel.nifti1 import Nifti1Extension
from numpy.typing import NDArray
from pydantic import Field, PositiveInt, model_validator

from flwr_cardio.crypto.wire import WireModel
from flwr_cardio.data.readers.views import is_base_first
from flwr_cardio.data.study import Case, Images, Spacing, Study, View
from flwr_cardio.errors import ProtocolError

AffineRow = tuple[float, float, float, float]
Millimetres = Annotated[float, Field(gt=0)]


class CineFacts(WireModel):
    """All of a `Study` but its images and masks. Nothing here names the patient."""

    format: Literal["flwr-cardio cine 1", "flwr-cardio cine 2"]
    shape: tuple[PositiveInt, PositiveInt, PositiveInt, PositiveInt]
    pixel_mm: tuple[Millimetres, Millimetres]
    depths_mm: tuple[Millimetres, ...]
    affine: tuple[AffineRow, AffineRow, AffineRow, AffineRow] | None
    axes: tuple[int, int, int]
    beat_ms: float | None
    warnings: tuple[str, ...]
    view: View
    identified: bool
    base_first: bool | None = None
    """This and `lost` came with version 2."""
    lost: tuple[str, ...] = ()

    @model_validator(mode="after")
    def _check(self) -> Self:
        if sorted(self.axes) != [0, 1, 2] or len(self.depths_mm) != self.shape[1]:
            raise ValueError("The axes or the depths do not fit the shape.")
        return self

    @classmethod
    def of(cls, case: Case, study: Study) -> Self:
        facts = {
            "format": "flwr-cardio cine 2",
            "shape": study.images.shape,
            "pixel_mm": (study.spacing.row, study.spacing.column),
            "depths_mm": study.spacing.slices,
            "affine": None if study.affine is None else study.affine.tolist(),
            "axes": study.axes,
            "beat_ms": study.beat_ms,
            "warnings": study.warnings,
            "view": case.view,
            "identified": case.identified,
            "base_first": study.base_first,
            "lost": study.lost,
        }
        return cls.model_validate(facts, strict=False)

    @classmethod
    def stated_in(cls, image: nibabel.Nifti1Image) -> Self | None:
        """None too if a tool has since moved or resampled the image, and kept the extension."""
        for extension in image.header.extensions:
            with suppress(ProtocolError):
                facts = cls.from_bytes(extension.content)
                if image.shape == facts.file_shape and np.allclose(image.affine, facts.file_affine):
                    return facts
        return None

    @property
    def spacing(self) -> Spacing:
        return Spacing(*self.pixel_mm, self.depths_mm)

    @property
    def file_shape(self) -> tuple[int, ...]:
        return tuple(self.shape[axis] for axis in file_order(self.axes))

    @property
    def file_affine(self) -> NDArray[np.float64]:
        return spacing_affine(self.spacing) if self.affine is None else np.array(self.affine)

    def as_extension(self) -> Nifti1Extension:
        return Nifti1Extension("comment", self.to_bytes())

    def study(self, images: Images) -> Study:
        affine = None if self.affine is None else np.array(self.affine)
        return Study(
            images,
            self.spacing,
            affine=affine,
            axes=self.axes,
            warnings=self.warnings,
            beat_ms=self.beat_ms,
            base_first=is_base_first(affine, self.axes) if self.base_first is None else self.base_first,
            lost=self.lost,
        )


def file_order(axes: Sequence[int]) -> list[int]:
    """The transposition from (frame, slice, row, column) to a source's own order, with time last."""
    return [*(3 - np.argsort(axes)).tolist(), 0]


def spacing_affine(spacing: Spacing) -> NDArray[np.float64]:
    return np.diag([spacing.column, spacing.row, float(np.median(spacing.slices)), 1.0])
