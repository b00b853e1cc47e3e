"""What Table 1 says of a cine study or of a table's row."""

from collections.abc import Sequence
from typing import cast

import numpy as np
from numpy.typing import NDArray

from flwr_cardio.data.cohort.outcome import covariate_cells
from flwr_cardio.data.study import Case
from flwr_cardio.data.tables.rows import EncodedRow
from flwr_cardio.data.tables.schema import NumberRange, Schema
from flwr_cardio.imaging.function import FIGURES, figures
from flwr_cardio.imaging.preprocess import Measured
from flwr_cardio.imaging.quality.checks import marked
from flwr_cardio.tasks.describe.sums import Variable

# A header's own text could name a site, so scanners are counted under fixed names. Each has words that mark it.
VENDORS = {
    "Canon or Toshiba": ("canon", "toshiba"),
    "GE": ("ge", "general"),
    "Philips": ("philips",),
    "Siemens": ("siemens",),
    "United Imaging": ("uih", "united"),
}
TESLAS = {"1.5": "1.5 T", "3.0": "3 T"}
OTHER = "other"
HEIGHT, WEIGHT, SURFACE = "Height, cm", "Weight, kg", "Body surface area, m²"
# By the end of a measure's key, wide enough for diseased hearts.
RANGES = {"_ml": (0, 600), "_ml_m2": (0, 300), "_percent": (0, 100), "_g": (0, 400), "_g_m2": (0, 200)}

MEASURES = [key for key in FIGURES if key.endswith(tuple(RANGES))]

DEMOGRAPHICS = (
    Variable("Demographics", "Age, years", range=(0, 100)),
    Variable("Demographics", "Sex", ("female", "male")),
    Variable("Demographics", HEIGHT, range=(50, 210)),
    Variable("Demographics", WEIGHT, range=(0, 200)),
    Variable("Demographics", "Body mass index, kg/m²", range=(10, 60), within=(HEIGHT, WEIGHT)),
    Variable("Demographics", SURFACE, range=(0.2, 3), within=(HEIGHT, WEIGHT)),
)
IMAGING = (
    Variable("Imaging", "Scanner", (*VENDORS, OTHER)),
    Variable("Imaging", "Field strength", (*TESLAS.values(), OTHER)),
    Variable("Imaging", "Phases", ("whole heartbeat", "end-diastole and end-systole")),
    Variable("Imaging", "Slices", range=(0, 30)),
    Variable("Imaging", "Reference contours", ("yes", "no")),
    Variable("Imaging", "Quality control", ("passed", "found a problem")),
)


def study_variables() -> list[Variable]:
    names = {key: f"{own.title}, {own.unit}" for key, own in FIGURES.items() if key in MEASURES}
    ranges = {key: ends for key in names for ending, ends in RANGES.items() if key.endswith(ending)}
    measures = [
        Variable("Cardiac measures", name, range=ranges[key], within=[names.get(own, own) for own in _needs(key)])
        for key, name in names.items()
    ]
    return [*DEMOGRAPHICS, *IMAGING, *measures]


def study_values(studies: Sequence[Measured]) -> NDArray[np.float64]:
    """(study, variable)"""
    return np.array(list(map(_study_values, studies)), np.float64).reshape(-1, len(study_variables()))


def row_variables(schema: Schema) -> list[Variable]:
    return [
        *(
            _number("Inputs", name, own) if own.range else Variable("Inputs", name, own.categories)
            for name, own in schema.columns.items()
        ),
        *(_number("Outcome", name, own) for name, own in schema.targets.items()),
    ]


def row_values(cases: Sequence[Case], schema: Schema) -> NDArray[np.float64]:
    """(row, variable)"""
    rows = [cast(EncodedRow, case.source) for case in cases]
    inputs = np.reshape([row.cells for row in rows], (len(rows), len(schema.columns)))
    return np.hstack([inputs, np.reshape([row.targets for row in rows], (len(rows), len(schema.targets)))])


def sheet_values(cases: Sequence[Case], sheet: Schema, *, alone: bool) -> NDArray[np.float64]:
    """(study, variable), for the `row_variables` of a cine run's own covariates and numeric outcome."""
    covariates = [covariate_cells(cases, sheet, strict=True, alone=alone)[0]] if sheet.columns else []
    targets = np.array([[case.target] * len(sheet.targets) for case in cases], np.float64)
    return np.hstack([*covariates, targets.reshape(len(cases), len(sheet.targets))])


def _needs(measure: str) -> list[str]:
    """What is known wherever this measure is."""
    volume = [f"{measure[:2]}_edv_ml"] * ("_mass_" not in measure)
    return [*volume, SURFACE, measure.removesuffix("_m2")] if measure.endswith("_m2") else volume


def _number(section: str, name: str, scale: NumberRange) -> Variable:
    assert scale.range
    return Variable(section, name, range=scale.range, log=scale.log)


def _study_values(study: Measured) -> list[float | None]:
    body, settings, problems = study.case.covariates, dict(study.case.acquisition), study.problems
    maker, tesla = (
        settings.get("scanner", "").casefold().replace("_", " ").split()[:1],
        settings.get("field strength", "0.0"),
    )
    vendor = next((n for n, words in enumerate(VENDORS.values()) if set(maker) & set(words)), len(VENDORS))
    measures = figures(marked(study.analysis.function(body.body_surface_m2), problems))
    return [
        *(
            body.age,
            body.sex and body.sex == "M",
            body.height_cm,
            body.weight_kg,
            body.body_mass_index,
            body.body_surface_m2,
        ),
        vendor if maker else None,
        [*TESLAS, tesla].index(tesla) if float(tesla) else None,
        *(study.analysis.is_pair, int(study.analysis.slices), not study.contoured, bool(problems)),
        *(measures[key] for key in MEASURES),
    ]
