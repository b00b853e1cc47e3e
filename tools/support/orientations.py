"""The same heart, stored another way round."""

from dataclasses import replace

import numpy as np

from flwr_cardio.data.study import Spacing, Study


def mirrored(study: Study) -> Study:
    return replace(study, images=study.images[..., ::-1], masks={})


def quarter_turned(study: Study) -> Study:
    spacing = Spacing(study.spacing.column, study.spacing.row, study.spacing.slices)
    return replace(study, images=np.rot90(study.images, axes=(2, 3)), spacing=spacing, masks={})


def upside_down(study: Study) -> Study:
    spacing = replace(study.spacing, slices=study.spacing.slices[::-1])
    return replace(study, images=study.images[:, ::-1], spacing=spacing, masks={})
