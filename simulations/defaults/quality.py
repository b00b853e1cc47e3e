"""How often quality control fails a sound study, and how often it passes one that was given a fault.

python -m simulations.defaults.quality studies/ --only 'patient..[02468]'
"""

import re
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from flwr_cardio.data.cohort import open_cohort
from flwr_cardio.data.study import Case
from flwr_cardio.imaging.preprocess import Measured, Preprocessor
from flwr_cardio.models.segmenters import DEFAULT, build_segmenter
from flwr_cardio.progress import progress
from flwr_cardio.settings import ImagingSettings
from simulations.common import print_table
from tools.support import faults

NO_HEART = "no heart found"
Codes = set[str]


def main(
    path: Annotated[Path, typer.Argument(help="A folder of studies that are taken to be sound.")],
    only: Annotated[str, typer.Option(help="A regular expression that a study's id must match.")] = ".*",
    faulty: Annotated[int, typer.Option(help="How many of the studies are also given each fault.")] = 1000,
    kinds: Annotated[str, typer.Option(help="A regular expression that must occur in a fault's name.")] = "",
    segmenter: str = DEFAULT,
) -> None:
    preprocessor = Preprocessor(build_segmenter(segmenter, ImagingSettings()), corrects=True)
    cases = [case for case in open_cohort(path).cases if re.fullmatch(only, case.id)]
    random = np.random.default_rng(0)
    sound: list[Codes] = []
    outcomes: dict[faults.Fault, list[tuple[bool, bool]]] = defaultdict(list)
    with progress("Checking", len(cases)) as advance:
        for case, chosen in zip(cases, random.permutation(len(cases)) < faulty, strict=True):
            study = replace(case.source.read(), masks={})
            measured = preprocessor.measure(replace(case, source=faults.InMemory(study)))
            sound.append(_codes(measured))
            if chosen and isinstance(measured, Measured):
                heart = faults.Heart(*measured.analysis.outlined(study))
                for fault, code in faults.QUALITY_FAULTS.items():
                    if re.search(kinds, fault.__name__) and not (study.is_pair and fault in faults.CINE_FAULTS):
                        found = _check(preprocessor, case, fault(heart, random))
                        # What the study had from the start, such as a missing base, proves nothing of another fault.
                        outcomes[fault].append((bool(found - (sound[-1] - {code})), code in found))
            advance("")
    alarms = Counter(code for codes in sound for code in codes)
    print_table(["Studies as they are", str(len(sound))], [("any problem", sum(map(bool, sound))), *alarms.items()])
    print_table(
        ["Fault", "Studies", "Referred", "Under its own name"],
        ([fault.__name__.replace("_", " "), len(own), *np.sum(own, axis=0)] for fault, own in outcomes.items()),
    )


def _check(preprocessor: Preprocessor, case: Case, heart: faults.Heart) -> Codes:
    return _codes(preprocessor.measure(replace(case, source=faults.InMemory(heart.study))))


def _codes(result: object) -> Codes:
    return {problem.code for problem in result.problems} if isinstance(result, Measured) else {NO_HEART}


if __name__ == "__main__":
    typer.run(main)
