"""Settings that have no effect beside certain others. They are refused, since whoever gave one expects something."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

from flwr_cardio.errors import SettingsError
from flwr_cardio.settings import Settings, TrainSettings

if TYPE_CHECKING:
    from flwr_cardio.data.tables.schema import Schema


@dataclass(frozen=True)
class Rule:
    keys: str
    """Patterns, apart by spaces."""
    depends_on: str
    """The keys that decide whether it applies."""
    applies: Callable[[Settings], object]
    needs: str
    """Completes "it needs ..."."""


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


def _uses_kmeans(settings: Settings) -> bool:
    """A model in `init` may bring it."""
    return settings.segmenter == "kmeans" or (settings.segmenter == "auto" and bool(settings.init))


def _reads_no_masks(settings: Settings) -> bool:
    """A model in `init` may bring a segmenter that does."""
    return settings.segmenter in ("builtin", "kmeans") or (settings.segmenter == "auto" and not settings.init)


def _none_may_be_absent(settings: Settings) -> bool:
    return 0 < settings.sites <= max(2, settings.quorum)


# Another package's task or segmenter may read any setting, so these rules name only the built-in ones.
RULES = (
    Rule("table.*", "task", lambda s: s.task == "cine", "`task=table`"),
    Rule(
        "segmenter init imaging.* lstm.* referral.* unet.* data.patients data.labels data.masks data.label_map "
        "data.spacing",
        "task",
        lambda s: s.task == "table",
        "`task=cine`",
    ),
    Rule("data.patients table.rows", "data.path", lambda s: s.data.path, "synthetic data, and so no `data.path`"),
    Rule(
        "data.labels data.masks data.label_map data.spacing table.schema table.label table.threshold table.columns "
        "table.site table.patient table.split table.quasi",
        "data.path",
        lambda s: not s.data.path,
        "your own data as `data.path`",
    ),
    Rule(
        "data.masks",
        "task segmenter init",
        lambda s: s.task == "cine" and _reads_no_masks(s),
        "a segmenter that reads masks: `segmenter=unet` or `segmenter=contours`",
    ),
    Rule("unet.*", "segmenter", lambda s: s.segmenter != "unet", "`segmenter=unet`"),
    Rule(
        "imaging.equalise",
        "task segmenter init",
        lambda s: s.task == "cine" and not _uses_kmeans(s),
        "`segmenter=kmeans`",
    ),
    Rule(
        "table.hidden table.layers table.activation",
        "task model",
        lambda s: s.task == "table" and s.model != "mlp",
        "`model=mlp`",
    ),
    Rule(
        "table.loss",
        "task table.targets table.schema",
        lambda s: s.task == "table" and not (s.table.targets or s.table.schema),
        "numbers to predict, as `table.targets`",
    ),
    Rule("table.balance", "table.targets", lambda s: s.table.targets, "classes to predict, and so no `table.targets`"),
    Rule("data.split_seed", "table.split", lambda s: s.table.split, "a split by chance, and so no `table.split`"),
    Rule(
        "dp.delta dp.clip dp.sampling_rate dp.typical_patients",
        "dp.epsilon",
        lambda s: not s.dp.epsilon,
        "`dp.epsilon`",
    ),
    Rule("dp.secure", "dp.epsilon", lambda s: s.dp.secure is True and not s.dp.epsilon, "`dp.epsilon`"),
    Rule("dp.budget", "dp.ledger", lambda s: not s.dp.ledger, "`dp.ledger`"),
    Rule("table.whiten train.batch_size unet.batch_size", "dp.epsilon", lambda s: s.dp.epsilon, "a run without DP"),
    Rule("table.ridge", "dp.epsilon", lambda s: s.dp.epsilon and s.table.ridge, "a run without DP"),
    Rule("anonymity.k", "dp.epsilon", lambda s: s.dp.epsilon and s.anonymity.k != 1, "a run without DP"),
    Rule("paillier_bits", "encryption", lambda s: s.encryption != "paillier", "`encryption=paillier`"),
    Rule("dropout", "sites quorum", _none_may_be_absent, "more `sites` than two, and than `quorum`"),
    Rule("data.dirichlet_alpha", "sites", lambda s: s.sites == 1, "several `sites`"),
    *_training_rules("train"),
    *_training_rules("unet"),
)


def schema_rules(schema: "Schema") -> tuple[Rule, ...]:
    """For when a table's columns are known."""
    return (
        Rule("table.loss", "", lambda _: not schema.targets, "numbers to predict, as `table.targets`"),
        Rule("table.balance", "", lambda _: schema.targets, "classes to predict, and the schema has `targets`"),
        Rule("anonymity.k", "", lambda s: s.anonymity.k and not schema.quasi, "columns to apply to, as `table.quasi`"),
    )


def refuse_idle(settings: Settings, rules: Sequence[Rule] = RULES, *, but: Collection[str] = ()) -> None:
    """Raises if a setting differs from its default and has no effect."""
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
    for key, rule in _idle(settings, RULES):
        idle.add(key)
        if key in typed and "preset" not in swept and set(swept).isdisjoint(rule.depends_on.split()):
            inexcusable.add(key)
    defaults = Settings().flatten()
    return settings.replace({key: defaults[key] for key in idle - inexcusable})


def _idle(settings: Settings, rules: Sequence[Rule]) -> Iterator[tuple[str, Rule]]:
    defaults = Settings().flatten()
    changed = [key for key, value in settings.flatten().items() if value != defaults[key]]
    for rule in rules:
        if rule.applies(settings):
            yield from ((key, rule) for key in changed if any(fnmatchcase(key, own) for own in rule.keys.split()))
