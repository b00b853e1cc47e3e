"""`Info.cfg`, in which the ACDC challenge describes the patient of a folder."""

import re
from typing import NamedTuple

from flwr_cardio.data.study import Covariates
from flwr_cardio.data.tables.sheet import find_columns, is_split, read_covariates, without_blanks
from flwr_cardio.data.tree import File

INFO_NAME = "info.cfg"


class Info(NamedTuple):
    patient: str | None = None
    label: str | None = None
    covariates: Covariates = Covariates()
    warnings: tuple[str, ...] = ()
    extremes: tuple[int, int] | None = None
    """End-diastole and end-systole, from 0. They order a pair and place masks; a cine's own are always measured."""


def read_info(file: File) -> Info:
    lines = file.read().decode("utf-8-sig", errors="replace").splitlines()
    pairs = (re.split("[:=]", line, maxsplit=1) for line in lines)
    fields = {pair[0].strip(): pair[1].strip().strip("\"'") for pair in pairs if len(pair) == 2}
    columns = find_columns([name for name, value in fields.items() if not is_split(value)])
    cells = without_blanks({column: fields[name] for column, name in columns.items()})
    covariates, warnings = read_covariates(cells, columns, file.name)
    numbers = {name.upper(): int(value) - 1 for name, value in fields.items() if re.fullmatch(r"\d{1,4}", value)}
    extremes = (numbers["ED"], numbers["ES"]) if numbers.keys() >= {"ED", "ES"} else None
    return Info(cells.get("patient"), cells.get("label"), covariates, tuple(warnings), extremes)
