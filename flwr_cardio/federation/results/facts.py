"""What a report and a model card say of a run itself."""

from collections.abc import Iterator

from flwr_cardio.evaluation.scores import Performance
from flwr_cardio.federation.site import Site
from flwr_cardio.plugin.host import Mode
from flwr_cardio.privacy.collusion import name_colluders
from flwr_cardio.settings import HOLD_OUT_PARTS, PATH_KEYS
from flwr_cardio.tasks.relevance import in_effect

ENCRYPTION_NAMES = {"ckks": "CKKS", "paillier": "Paillier", "masks": "masks alone", "none": "none (a baseline)"}
# In a class, or for a number in all. Below this, a proportion's 95% interval can be wider than 0.2.
FEW_PATIENTS = 100


def run_facts(site: Site) -> dict[str, str]:
    """Of any run, whether it trains or not."""
    return {
        "Sites": _sites(site),
        "Encryption": ENCRYPTION_NAMES.get(site.settings.encryption, site.settings.encryption),
        "Differential privacy": _budget(site) + _all_runs(site),
    }


def data_facts(site: Site, count: int | None) -> dict[str, str]:
    """`count` is that of the usable studies or rows, if it may be shown."""
    settings, unit = site.settings, site.data.unit
    invented = "" if settings.data.path else "synthetic "
    split = f"every patient, in {settings.folds} folds" if settings.folds > 1 else f"one patient in {HOLD_OUT_PARTS}"
    size = {} if count is None else {"Data": f"{count} {invented}{unit}"}
    return {**size, "Sites": _sites(site), "Tested on": split, **site.data.facts}


def privacy_warnings(site: Site) -> Iterator[str]:
    privacy = site.privacy()
    if privacy and site.settings.init:
        yield "Epsilon counts this run alone, and not what the model in `init` had already learnt of its patients."
    if privacy and site.data.found_classes:
        yield (
            "Epsilon does not cover the names of the classes, which were read from the labels. A rare one can show "
            "that a patient took part. List them beforehand, as `classes` in a `data.schema`."
        )
    if privacy and not privacy["secure"]:
        yield "The noise follows from `seed`, so it hides nothing. Set `dp.secure=true` for a result to be shared."


def protection(site: Site) -> dict[str, str]:
    settings, privacy, k = site.settings, site.privacy(), site.settings.anonymity.k
    encryption = (
        f"{run_facts(site)['Encryption']}. The server added the sites' updates without being able to read them."
    )
    anonymity = f"k = {k}. Quasi-identifiers, such as age and sex, were coarsened until k patients shared them."
    if privacy or k == 1:
        anonymity = "None. Quasi-identifiers, such as age and sex, were put in fixed public bands."
    if not (privacy or k) or (site.data.schema and not site.data.schema.quasi):
        anonymity = "None. Every input was used exactly."
    noise = "secret" if privacy and privacy["secure"] else "not secret: it follows from the seed, so it protects nobody"
    unprotected = "Off. The model may reveal something of its patients, so share it as you would their data."
    return {
        "Encryption": "None. This run is a baseline." if settings.encryption == "none" else encryption,
        "k-anonymity": anonymity,
        "Differential privacy": f"On, with {_budget(site)}. The noise was {noise}." if privacy else unprotected,
    }


def limits(site: Site, performance: Performance | None) -> Iterator[str]:
    yield "It has not been tested in clinical use."
    if not site.settings.data.path:
        yield "It has seen no real patient."
    if site.mode is Mode.SIMULATED:
        yield "The sites were simulated on one machine, which held all the data."
    yield "It was tested on patients of this study alone, and may do worse at other hospitals or with other equipment."
    if performance is None:
        return
    if any((own.support or 0) < FEW_PATIENTS for own in performance.overall.parts.values()):
        where = " in some classes" if performance.outcome.classes else ""
        yield f"There were fewer than {FEW_PATIENTS} test patients{where}, so the scores are uncertain."
    if unknown := [factor for factor in ("sex", "age") if factor not in performance.groups]:
        yield f"No test patient's {' or '.join(unknown)} is known, so fairness in that respect is untested."
    if performance.outcome.classes:
        yield "A patient of any other class is still given one of the model's classes."
        yield "Predictive values hold only where each class is as common as it was here."


def shown_settings(site: Site, *, own: bool) -> dict[str, str]:
    """Those that applied. Without `own`, none that differs between sites or names a place on a machine."""
    private = () if own else (*PATH_KEYS, "data.label_map", "data.spacing")
    return {key: str(value) for key, value in in_effect(site.settings).items() if key not in private}


def _sites(site: Site) -> str:
    alpha = site.settings.data.dirichlet_alpha
    dealt = "simulated, patients assigned at random" + (f" with uneven classes (alpha {alpha:g})" if alpha else "")
    return site.data.facts.get("Sites") or f"{site.sites}, {'deployed' if site.mode is Mode.DEPLOYED else dealt}"


def _budget(site: Site) -> str:
    privacy = site.privacy()
    if not privacy:
        return "off"
    against = name_colluders(site.settings.dp.colluders)
    stated = f"epsilon {privacy['epsilon']:.3g} at each site, delta {privacy['delta']:g}, against {against}"
    if not privacy["colluders"]:
        return stated
    return f"{stated}; epsilon {privacy['epsilon_against_all']:.3g} against {name_colluders(0)}"


def _all_runs(site: Site) -> str:
    privacy = site.privacy()
    if not privacy or not privacy["epsilon_all_runs"]:
        return ""
    both = f" and {privacy['epsilon_all_runs_against_all']:.3g}" if privacy["colluders"] else ""
    return f"; {privacy['epsilon_all_runs']:.3g}{both} over all runs"
