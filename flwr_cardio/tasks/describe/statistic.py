"""A site's part of Table 1, and the files that the pooled sums come to."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from flwr_cardio.data.site_data import SiteData
from flwr_cardio.data.study import Case, Skipped
from flwr_cardio.evaluation.flow import Repeat, count_causes, flow
from flwr_cardio.evaluation.predictions import Totals
from flwr_cardio.files import write_files
from flwr_cardio.imaging.preprocess import Measured
from flwr_cardio.models.segmenters import segmenter_title
from flwr_cardio.report.study.results import PAGE_NAME
from flwr_cardio.report.study.table1 import WITHHELD, TableOne, Value, render_table1, table_rows
from flwr_cardio.report.study.tables import as_csv
from flwr_cardio.tasks.cine.measuring import starting_segmenter
from flwr_cardio.tasks.describe.sums import Patients, Variable
from flwr_cardio.tasks.describe.table import exact_tables, noisy_table
from flwr_cardio.tasks.describe.variables import row_values, row_variables, sheet_values, study_values, study_variables
from flwr_cardio.training.statistic import Statistic
from flwr_cardio.uncertainty.calibration import NOISE_VARIANCE

LEFT_OUT = "left out"


class CohortDescription(Statistic):
    def rows(self, data: SiteData) -> Totals:
        """What was left out is not counted: files cannot be tied to patients, so no bound holds for one patient."""
        return self._patients(data)[0].private_rows()

    def totals(self, data: SiteData) -> Totals:
        patients, left_out = self._patients(data)
        self.check_takes_part(len(patients.values))
        return {**patients.totals(), LEFT_OUT: count_causes(left_out)}

    def write(
        self, totals: Totals, folder: Path, cohorts: Sequence[SiteData], facts: Mapping[str, str]
    ) -> dict[str, Any]:
        settings, data = self.setup.settings, cohorts[0]
        k, noise = settings.anonymity.k, math.sqrt(totals.get(NOISE_VARIANCE, 0))
        tables = self._tables(totals, noise, cohorts)
        patients, steps = tables["table1"].patients[0], dict[str, Value]()
        if not noise:
            counts = flow(totals[LEFT_OUT], int(patients or 0), data.unit, k)
            steps = {step: WITHHELD if count is None else count for step, count in counts.items()}
        if not data.schema:
            facts = {**facts, "Segmenter": segmenter_title(starting_segmenter(settings).name)}
        titles = "By class" if self._classes[1:] else "All patients", "By site"
        page = render_table1(
            dict(zip(titles, tables.values(), strict=False)),
            steps,
            facts,
            k=k,
            noise=noise,
            synthetic=self.setup.synthetic,
        )
        files = {f"{name}.csv": as_csv(table_rows(table, steps)) for name, table in tables.items()}
        write_files(folder, {PAGE_NAME: page.encode(), **files})
        return {"patients": patients, "flow": steps, "small_cells_below": k, "count_noise": noise, "facts": facts}

    def _tables(self, totals: Totals, noise: float, cohorts: Sequence[SiteData]) -> dict[str, TableOne]:
        """Only a simulator can tabulate by site, from the data that it holds. No site's own figures enter a sum."""
        k = self.setup.settings.anonymity.k
        if noise:
            return {"table1": noisy_table(self._variables, self._classes, totals, noise, k)}
        if not (cohorts[1:] and cohorts[0].real):
            return {"table1": exact_tables(self._variables, self._classes, {"": totals}, k)[0]}
        by_site = {data.name: self.totals(data) for data in cohorts}
        return dict(
            zip(("table1", "table1-by-site"), exact_tables(self._variables, self._classes, by_site, k), strict=True)
        )

    @property
    def _variables(self) -> list[Variable]:
        schema, sheet = self.setup.schema, self.setup.sheet
        return row_variables(schema) if schema else [*study_variables(), *(row_variables(sheet) if sheet else ())]

    @property
    def _classes(self) -> Sequence[str]:
        """A numeric outcome has none, and its patients share one column."""
        return list(map(self.setup.outcome.title, self.setup.classes)) or [""]

    def _patients(self, data: SiteData) -> tuple[Patients, list[Skipped]]:
        """Each patient's first usable case, and all that is left out."""
        left_out, cases = list(data.skipped), data.cases
        if data.schema:
            values = row_values(cases, data.schema)
        else:
            results = starting_segmenter(self.setup.settings).preprocessor(self.setup.settings).measure_all(cases)
            studies = [own for own in results if isinstance(own, Measured)]
            left_out += [own for own in results if isinstance(own, Skipped)]
            cases, values = [own.case for own in studies], study_values(studies)
            if data.sheet:
                values = np.hstack(
                    [values, sheet_values(cases, data.sheet, alone=bool(self.setup.settings.dp.epsilon))]
                )
        firsts = _first_of_each_patient(cases)
        left_out += [Repeat("", "")] * (len(cases) - len(firsts))
        classes = [self.setup.classes.index(str(cases[n].label)) if self.setup.classes else 0 for n in firsts]
        return Patients(self._variables, values[firsts], np.array(classes, np.intp), len(self._classes)), left_out


def _first_of_each_patient(cases: Sequence[Case]) -> list[int]:
    return sorted({case.patient: n for n, case in reversed(list(enumerate(cases)))}.values())
