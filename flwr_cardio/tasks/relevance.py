"""Settings that have no effect beside certain others. They are refused, since whoever gave one expects something."""

from collections.abc import Collection, Iterator, Sequence
from fnmatch import fnmatchcase

from flwr_cardio.errors import SettingsError
from flwr_cardio.settings import Settings, TrainSettings, Value
from flwr_cardio.tasks.declaration import Rule
from flwr_cardio.tasks.registry import declare


def _training_rules(group: str) -> Iterator[Rule]:
    def rule(name: str, choice: str, *values: str) -> Rule:
        def applies(settings: Settings) -> bool:
            training: TrainSettings = getattr(settings, group)
            return getattr(training, choice) not in values

        needs = " or ".join(f"`{group}.{choice}={value}`" for value in values)
        return Rule(f"{group}.{name}", f"{group}.{choice}", applies, needs)

    yield rule("weight_decay", "optimiser", "adamw", "muon")
    yield rule("proximal_mu", "method", "fedprox")
    yield rule("server_momentum", "method", "fedavgm", "fedadam", "signum")
    yield rule("server_learning_rate", "method", "fedadam", "signum")


def _none_may_be_absent(settings: Settings) -> bool:
    return 0 < settings.sites <= max(2, settings.quorum)


# These hold for every task. Its declaration adds its own.
RULES = (
    Rule("data.patients", "data.path", lambda s: s.data.path, "synthetic data, and so no `data.path`"),
    Rule(
        "data.labels data.masks data.label_map data.spacing data.site data.outcome data.covariates data.schema",
        "data.path",
        lambda s: not s.data.path,
        "your own data as `data.path`",
    ),
    Rule("data.split_seed", "split", lambda s: s.split == "sites", "a split by chance, and so not `split=sites`"),
    Rule("unet.*", "segmenter", lambda s: s.segmenter != "unet", "`segmenter=unet`"),
    Rule(
        "dp.delta dp.method dp.colluders dp.clip dp.sampling_rate dp.typical_patients",
        "dp.epsilon",
        lambda s: not s.dp.epsilon,
        "`dp.epsilon`",
    ),
    Rule("dp.secure", "dp.epsilon", lambda s: s.dp.secure is True and not s.dp.epsilon, "`dp.epsilon`"),
    Rule("train.epochs", "dp.colluders", lambda s: s.dp.colluders, "each site's own noise, and so no `dp.colluders`"),
    Rule("dp.budget", "dp.ledger", lambda s: not s.dp.ledger, "`dp.ledger`"),
    Rule("train.batch_size unet.batch_size", "dp.epsilon", lambda s: s.dp.epsilon, "a run without DP"),
    Rule("anonymity.k", "dp.epsilon", lambda s: s.dp.epsilon and s.anonymity.k != 1, "a run without DP"),
    Rule("paillier_bits", "encryption", lambda s: s.encryption != "paillier", "`encryption=paillier`"),
    Rule("dropout", "sites quorum", _none_may_be_absent, "more `sites` than two, and than `quorum`"),
    Rule("data.dirichlet_alpha", "sites", lambda s: s.sites == 1, "several `sites`"),
    *_training_rules("train"),
    *_training_rules("unet"),
)


def refuse_idle(settings: Settings, rules: Sequence[Rule] = (), *, but: Collection[str] = ()) -> None:
    """Raises if a setting differs from its default and has no effect, by `rules` or else by the task's own."""
    needs: dict[str, str] = {}
    for key, rule in _idle(settings, rules):
        if key not in but:
            needs.setdefault(key, rule.needs)
    if needs:
        problems = (f"`{key}` would have no effect: it needs {need}." for key, need in needs.items())
        raise SettingsError(f"{' '.join(problems)} Leave out what does not apply.")


def drop_excused(settings: Settings, *, typed: Collection[str], swept: Collection[str] = ()) -> Settings:
    """Resets the idle settings that no one `typed`, as a preset's, and those that serve other jobs of a sweep."""
    inexcusable, idle = set(), set()
    for key, rule in _idle(settings):
        idle.add(key)
        if key in typed and "preset" not in swept and set(swept).isdisjoint(rule.depends_on.split()):
            inexcusable.add(key)
    defaults = Settings().flatten()
    return settings.replace({key: defaults[key] for key in idle - inexcusable})


def in_effect(settings: Settings) -> dict[str, Value]:
    """For a report: without the settings that were not given, and those that had no effect."""
    values = settings.flatten()
    unused = [own for rule in (*declare(settings).rules, *RULES) if rule.applies(settings) for own in rule.keys.split()]
    unused += ["dp.*"] * (not settings.dp.epsilon) + ["init_classifier"] * (not settings.init)
    unused += ["refit"] * (settings.folds == 1) + ["timeout", "engine", "value_range"]
    # These defaults stand for "not given", or for a choice that the task makes, which the report states itself.
    defaults = Settings().flatten()
    open_choices = ("model", "segmenter", "quorum", "dropout", "data.dirichlet_alpha", "data.split_seed")
    unused += [key for key, value in values.items() if value == "" or (key in open_choices and value == defaults[key])]
    return {key: value for key, value in values.items() if not any(fnmatchcase(key, own) for own in unused)}


def _idle(settings: Settings, rules: Sequence[Rule] = ()) -> Iterator[tuple[str, Rule]]:
    defaults = Settings().flatten()
    changed = [key for key, value in settings.flatten().items() if value != defaults[key]]
    for rule in rules or (*declare(settings).rules, *RULES):
        if rule.applies(settings):
            yield from ((key, rule) for key in changed if any(fnmatchcase(key, own) for own in rule.keys.split()))
