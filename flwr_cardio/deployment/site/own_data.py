"""A deployed site's own patients, read as the approved plan says."""

import hashlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from flwr_cardio.data.cohort.labels import listing
from flwr_cardio.data.cohort.leaks import seal_folds
from flwr_cardio.data.cohort.simulated import SiteData, labelled_cohort
from flwr_cardio.data.cohort.splits import assign_folds, hash_folds
from flwr_cardio.data.store import Store
from flwr_cardio.data.study import Skipped
from flwr_cardio.data.tables.schema import Schema, fold
from flwr_cardio.deployment.folders import SiteFolder
from flwr_cardio.deployment.plan import Plan
from flwr_cardio.errors import DataError, LeakError
from flwr_cardio.settings import PATH_KEYS, Settings, Value, parse_settings


def own_paths(folder: SiteFolder) -> dict[str, str]:
    """The policy's `data` section, as settings."""
    values = {f"data.{key}": text for key, text in folder.policy().data}
    paths = {key: str(folder.path / Path(text).expanduser()) for key, text in values.items() if text}
    return values | {key: path for key, path in paths.items() if key in PATH_KEYS}


def own_settings(folder: SiteFolder, plan: Plan, choices: Mapping[str, Value], out: Path) -> Settings:
    """Of the run config, only the checked `choices` get here."""
    own = {**own_paths(folder), "data.cache": str(folder.path / "cache"), "out": str(out), "sites": len(plan.members)}
    return parse_settings({**plan.study_settings, **choices, **own, "dp.secure": plan.is_private})


def own_data(settings: Settings, plan: Plan, position: int = 0) -> SiteData:
    """`position` is the site's on the roster."""
    return _rows(settings, plan.table) if plan.table else _studies(settings, plan.classes, position)


def digest_of(data: SiteData) -> str:
    """Changes with any patient, label, image or fold."""
    digest = hashlib.sha256()
    for case in data.cases:
        digest.update(repr((case.source.fingerprint(), case.label, case.covariates, data.folds[case.patient])).encode())
    return digest.hexdigest()


def _studies(settings: Settings, classes: tuple[str, ...], position: int) -> SiteData:
    cohort, planned = labelled_cohort(settings.data), {fold(name): name for name in classes}
    cases = [replace(case, label=planned[name]) for case in cohort.cases if (name := fold(str(case.label))) in planned]
    others = [case for case in cohort.cases if fold(str(case.label)) not in planned]
    if not cases:
        found = listing(sorted({str(case.label) for case in others}))
        raise DataError(f"The plan's classes are {', '.join(classes)}, but the labels here are {found}. Relabel them.")
    labels = {case.patient: str(case.label) for case in cases}
    folds = (hash_folds if settings.dp.epsilon else assign_folds)(labels, settings.parts, settings.split_seed)
    # An even deal starts with the first class, so small sites would all keep the same classes out of training.
    folds = {patient: (own + position) % settings.parts for patient, own in folds.items()}
    folds, copies = seal_folds(cases, folds, Store.at(settings.data.cache))
    if copies and settings.dp.epsilon:
        raise LeakError(f"{copies[0]} DP protects a person only under one ID. Remove the duplicates.")
    unplanned = [Skipped(case.id, f"Its label, {case.label}, is not among the plan's classes.") for case in others]
    return SiteData(cases, folds, classes, [*cohort.skipped, *unplanned], [*cohort.warnings, *copies])


def _rows(settings: Settings, schema: Schema) -> SiteData:
    """The model gets the plan's schema, even where this site's rows showed a column of patient IDs."""
    from flwr_cardio.data.tables.cohort import open_tables  # pandas is slow to import

    cohort = open_tables(settings, schema)
    facts = {"Tested on": f"the rows that `{schema.split}` marks"} if schema.split else {}
    folds = cohort.folds(settings)
    return SiteData(cohort.cases, folds, schema.classes, cohort.skipped, cohort.warnings, schema, "rows", facts)
