"""One cohort dealt out to simulated hospitals."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from flwr_cardio.data.cohort.splits import deal_to_sites, hash_sites
from flwr_cardio.data.site_data import SiteData
from flwr_cardio.data.tables.schema import fold
from flwr_cardio.data.tree import group_by
from flwr_cardio.errors import SettingsError
from flwr_cardio.settings import DEFAULT_SITES, FOLDERS, Settings


def deal_by_chance(
    whole: SiteData, settings: Settings, sites: int, keys: Mapping[str, str] | None = None
) -> list[SiteData]:
    """Patients with equal `keys` stay together.

    Folds are drawn before sites, so runs that differ only in their sites are tested on the same patients.
    """
    if settings.split == "sites" and settings.data.path:
        raise SettingsError(
            "`split=sites` leaves out real hospitals, and needs at least two. Name their column as `data.site`, or set "
            f"`data.site={FOLDERS}` if each has a folder."
        )
    keys = keys or {patient: patient for patient in whole.folds}
    names = [f"site {n + 1}" for n in range(sites or DEFAULT_SITES)]
    labels = {keys[case.patient]: str(case.label) for case in whole.cases}
    deal = hash_sites if settings.dp.epsilon else deal_to_sites
    places = deal(labels, len(names), settings.seed, alpha=settings.data.dirichlet_alpha)
    return _divide(whole, names, {patient: names[places[key]] for patient, key in keys.items()}, settings)


def deal_by_hospital(
    whole: SiteData, settings: Settings, sites: int, homes: Mapping[str, str], written: Mapping[str, str], origin: str
) -> list[SiteData]:
    """For each patient, `homes` has the hospital and `written` the ID there. `origin` completes "one for each"."""
    names = sorted({homes[case.patient] for case in whole.cases}, key=fold)
    if sites == 1:
        return deal_by_chance(whole, settings, sites)
    if sites not in (0, len(names)) or settings.data.dirichlet_alpha:
        raise SettingsError(
            f"The data has {len(names)} hospitals, one for each {origin}, so its {whole.unit} are not dealt out. Use "
            "that many sites or nodes, or `sites=1` to pool them, and no `data.dirichlet_alpha`."
        )
    facts = {**whole.facts, "Sites": f"{len(names)}, simulated, one for each {origin.strip('`')}"}
    whole = replace(whole, facts=facts, real=True)
    if settings.split == "sites" and (shared := sum(count > 1 for count in Counter(written.values()).values())):
        warning = f"IDs that several hospitals use: {shared}. If each is one person, the scores are too high."
        whole = replace(whole, warnings=[*whole.warnings, warning])
    return _divide(whole, names, homes, settings)


def _divide(whole: SiteData, names: list[str], homes: Mapping[str, str], settings: Settings) -> list[SiteData]:
    if settings.split == "sites":
        if len(names) < 2 or settings.folds not in (1, len(names)):
            raise SettingsError("`split=sites` makes each of several hospitals a fold. Leave out `folds` and `sites`.")
        folds = {case.patient: names.index(homes[case.patient]) for case in whole.cases}
        facts = {**whole.facts, "Tested on": "each hospital in turn, by a model trained at the others"}
        whole = replace(whole, folds=folds, facts=facts)
    cases = group_by(whole.cases, lambda case: homes[case.patient])
    first, *others = (replace(whole, name=name, cases=cases.get(name, [])) for name in names)
    # What was never dealt stays with the first site, so that it is counted once.
    return [first, *(replace(site, skipped=(), warnings=()) for site in others)]
