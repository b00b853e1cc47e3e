"""Every setting, with its default and its meaning, whether it arrives from Hydra or from Flower's run config.

Flower's run config has no lists and no nulls, so an empty text or 0 stands for "not given".
"""

import dataclasses
import difflib
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ConfigDict, Field, Json
from pydantic.dataclasses import dataclass

from flwr_cardio.crypto.sum.fixed_point import MAX_SITES
from flwr_cardio.crypto.sum.scheme import KEY_BITS, MAX_KEY_BITS, MIN_KEY_BITS, Encryption
from flwr_cardio.errors import SettingsError
from flwr_cardio.extensions import installed
from flwr_cardio.settings.dotted import flatten, nest, validated

Value = bool | int | float | str

CHECKS = ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)
DEFAULT_SITES = 4
HOLD_OUT_PARTS = 5
# In a large consortium a site masks with 32 others, so that many colluders could single out its part of the noise.
MOST_COLLUDERS = 31
FOLDERS = "folders"
TABLE_NAMES = {"site": "site", "outcome": "label", "target": "targets", "schema": "schema"}
"""The `data` settings that a table also takes under a `table` name."""
PATH_KEYS = (
    "data.path",
    "data.labels",
    "data.masks",
    "data.schema",
    "data.cache",
    "dp.ledger",
    "table.schema",
    "init",
    "out",
)


Names = Annotated[str, BeforeValidator(lambda names: ",".join(map(str, names)) if isinstance(names, list) else names)]
# Hydra reads `true` as a truth value, also where it is a class.
ClassName = Annotated[str, BeforeValidator(lambda name: str(name) if isinstance(name, bool) else name)]


@dataclass(frozen=True, config=CHECKS)
class DataSettings:
    path: str = Field(default="", description="Folder of studies or tables, or one table. Empty: synthetic data.")
    patients: int = Field(default=60, ge=1, le=100_000, description="Size of the phantom cohort.")
    dirichlet_alpha: float = Field(
        default=0.0, ge=0, description="Label skew between sites: 0.1 is severe, 10 is mild. 0: deal patients evenly."
    )
    split_seed: int = Field(
        default=-1, ge=-1, lt=2**32, description="Fixes the folds alone, whatever `seed` is. -1: follow `seed`."
    )
    labels: str = Field(default="", description="CSV or Excel sheet of labels and covariates, or a manifest.")
    site: str = Field(
        default="", description=f"The column that names each patient's hospital, or `{FOLDERS}` for top-level folders."
    )
    outcome: str = Field(default="", description="The column of classes to predict. Empty: found by its heading.")
    positive: ClassName = Field(
        default="", description="The class to detect. Where there are several others, they become one class."
    )
    target: Names = Field(default="", description="In place of a class, the column of a number to predict.")
    covariates: Names = Field(default="", description="Further columns of the sheet that a cine model takes: `[a,b]`.")
    schema: str = Field(default="", description="YAML or JSON file of those columns' ranges. Empty: infer them.")
    masks: str = Field(default="", description="Folder of your own contours, as NIfTI or DICOM SEG.")
    label_map: str = Field(default="", description="Mask values, such as `lv:1 myocardium:2 rv:3`. Empty: ACDC's.")
    spacing: str = Field(default="", description="For PNG or JPEG frames: row, column and slice mm, as `1.4x1.4x8`.")
    cache: str = Field(default="", description="Folder for preprocessing results. Empty: the user's cache folder.")


@dataclass(frozen=True, config=CHECKS)
class AnonymitySettings:
    k: int = Field(
        default=5,
        ge=0,
        description="Fewest people at a site who share an age, sex and body size. 1: public bands only. 0: exact.",
    )


@dataclass(frozen=True, config=CHECKS)
class DpSettings:
    epsilon: float = Field(default=0.0, ge=0, description="Each site's privacy loss for the whole run. 0: no DP.")
    delta: float = Field(default=1e-5, gt=0, lt=1, description="Keep it well under one over a site's patients.")
    method: Literal["auto", "head", "network"] = Field(
        default="auto",
        description="For cine: learn only a head on the pre-trained network, or go on to train all of it by DP-SGD. "
        "`auto`: the head, unless `dp.typical_patients` is large or you change how the network trains.",
    )
    colluders: int = Field(
        default=0,
        ge=0,
        le=MOST_COLLUDERS,
        description="The most hospitals that may side with the server; the rest then share the noise. 0: any number.",
    )
    clip: float = Field(default=1.0, gt=0, description="The norm to which each patient's gradient is cut.")
    sampling_rate: float = Field(default=0.5, ge=0.001, le=1, description="The chance that a step takes a patient.")
    typical_patients: int = Field(
        default=100, ge=1, description="A public guess at a site's size, which must not show."
    )
    secure: bool | Literal["auto"] = Field(
        default="auto",
        description="Keep the noise secret. `false`: draw it from `seed`, which protects nobody. `auto`: `false` only "
        "on built-in synthetic data.",
    )
    ledger: str = Field(default="", description="Folder in which sites keep what they have spent, across runs.")
    budget: float = Field(default=0.0, ge=0, description="The epsilon that a new ledger allows in all. 0: this run's.")


@dataclass(frozen=True, config=CHECKS)
class ImagingSettings:
    equalise: bool = Field(default=True, description="Generalised histogram equalisation before k-means.")
    phases: int = Field(default=20, ge=2, le=200, description="Steps to which each heartbeat is resampled.")


@dataclass(frozen=True, config=CHECKS)
class LstmSettings:
    segments: int = Field(default=4, ge=1, le=200, description="Parallel LSTMs; must divide `imaging.phases`.")
    hidden: int = Field(
        default=32, ge=1, le=2048, description="Hidden size of every LSTM and of the first dense layer."
    )
    layers: int = Field(default=1, ge=1, le=8, description="Stacked layers in each parallel LSTM.")
    dropout: float = Field(default=0.2, ge=0, lt=1, description="Dropout after each LSTM layer.")


@dataclass(frozen=True, config=CHECKS)
class ReferralSettings:
    coverage: float = Field(
        default=0.9, ge=0.5, le=0.999, description="Share of patients whose prediction set should hold their diagnosis."
    )
    confidence: float = Field(default=0.8, ge=0, le=1, description="A less probable diagnosis is referred.")
    false_alarms: float = Field(
        default=0.05, ge=0.001, le=0.5, description="Share of ordinary studies that may be taken for unfamiliar."
    )


@dataclass(frozen=True, config=CHECKS)
class TableSettings:
    schema: str = Field(default="", description="YAML or JSON file that declares the columns. Empty: infer them.")
    label: str = Field(default="", description="The column to predict.")
    targets: Names = Field(default="", description="In place of a label, numeric columns to predict: `[a,b]`.")
    log: bool = Field(default=False, description="Take inferred numbers that are always positive as logarithms.")
    loss: Literal["squared", "absolute"] = Field(
        default="squared", description="For `table.targets`: the error to fit."
    )
    whiten: bool = Field(default=False, description="Undo the inputs' correlations before learning. Not under DP.")
    threshold: str = Field(default="", description="Makes two classes of a numeric label: up to this, and above.")
    columns: Names = Field(default="", description="For files without a header row, every column's name: `[a,b,c]`.")
    site: str = Field(default="", description="The column that names each row's hospital. Empty: each file is one.")
    patient: str = Field(default="", description="The column that says whose row it is. Empty: found by its heading.")
    split: str = Field(default="", description="A column that marks each row `train` or `test`.")
    quasi: Names = Field(default="", description="The columns to which `anonymity.k` applies: `[age,sex]`.")
    balance: bool = Field(default=False, description="Make every class count the same in training, however rare.")
    ridge: float = Field(
        default=15.0, ge=0, description="Penalty on squared weights, shared by all rows. Not under DP."
    )
    hidden: int = Field(default=32, ge=1, le=2048, description="Width of each of the MLP's hidden layers.")
    layers: int = Field(default=2, ge=1, le=8, description="Hidden layers of the MLP.")
    activation: Literal["relu", "silu"] = Field(default="relu", description="`silu` suits smooth functions.")
    rows: int = Field(default=1000, ge=1, le=1_000_000, description="Size of the synthetic table.")


Epochs = Annotated[int, Field(ge=1, le=1000, description="Passes over a site's examples in each round.")]
BatchSize = Annotated[int, Field(ge=1, description="Examples in a step.")]
Optimiser = Annotated[Literal["sgd", "adamw", "muon"], Field(description="What takes a site's own steps.")]
LearningRate = Annotated[float, Field(gt=0, description="Size of a site's own steps.")]
Method = Annotated[
    Literal["fedavg", "fedprox", "fedavgm", "fedadam", "signum"],
    Field(description="How a round's updates become the next model."),
]


@dataclass(frozen=True, config=CHECKS)
class TrainSettings:
    epochs: Epochs = 1
    batch_size: BatchSize = 512
    optimiser: Optimiser = "sgd"
    learning_rate: LearningRate = 0.5
    weight_decay: float = Field(default=0.01, ge=0, description="`adamw` and `muon`: weight decay.")
    method: Method = "signum"
    proximal_mu: float = Field(default=0.01, ge=0, description="`fedprox`: the pull back to the round's model.")
    server_momentum: float = Field(default=0.6, ge=0, lt=1, description="`fedavgm`, `fedadam` and `signum`: momentum.")
    server_learning_rate: float = Field(
        default=0.01, gt=0, description="`fedadam` and `signum`: size of the first step."
    )

    @property
    def adaptive(self) -> bool:
        """Whether the server's step sets the size of a round's change, and the sites' steps only its direction."""
        return self.method in ("fedadam", "signum")


@dataclass(frozen=True, config=CHECKS)
class UnetSettings(TrainSettings):
    epochs: Epochs = 1
    batch_size: BatchSize = 8
    optimiser: Optimiser = "muon"
    learning_rate: LearningRate = 0.004
    method: Method = "fedavgm"
    rounds: int = Field(default=10, ge=1, le=10_000, description="Rounds of fine-tuning the segmenter.")


@dataclass(frozen=True, config=CHECKS)
class Settings:
    """All settings of a run. Start from the defaults, and change them with `replace`."""

    task: str = Field(
        default="cine",
        description="`cine` or `table` trains a model, `describe` writes Table 1, and `evaluate` scores the "
        "model in `init`. Another package may add more.",
    )
    task_settings: str = Field(
        default="",
        description="The own settings of another package's task, as JSON. Or type each as `TASK.name=value`.",
    )
    segmenter: str = Field(
        default="auto",
        description="`builtin`, `kmeans`, `unet` (fine-tunes the built-in one), `contours` (your own masks), or "
        "another package's. `auto`: that of `init`, or else `builtin`.",
    )
    model: str = Field(
        default="mf_lstm",
        description="`mf_lstm`, `lstm`, `mf_scan`, or another package's. For tables, `linear` (default) or `mlp`.",
    )
    pretrained: bool | Literal["auto"] = Field(
        default="auto",
        description="Start the MF-LSTM, at its default sizes, from weights that were trained on the phantom. `auto`: "
        "only under DP.",
    )
    init: str = Field(default="", description="An earlier run's `model` or `folds` folder to start from.")
    init_classifier: bool = Field(default=True, description="`false`: take only the segmenter from `init`.")
    sites: int = Field(
        default=0,
        ge=0,
        le=MAX_SITES,
        description=f"Hospitals. 0: {DEFAULT_SITES}, or under `flwr run` one for each node.",
    )
    rounds: int = Field(default=50, ge=1, le=10_000, description="Rounds of training the diagnostic model.")
    folds: int = Field(
        default=1,
        ge=1,
        le=100,
        description=f"1: test on one patient in {HOLD_OUT_PARTS}. More: cross-validate.",
    )
    split: Literal["patients", "sites"] = Field(
        default="patients", description="`sites`: leave out one hospital at a time, and test on it."
    )
    refit: bool = Field(
        default=True, description="After cross-validation, train on all patients; else keep the last fold's model."
    )
    seed: int = Field(
        default=0, ge=0, lt=2**32, description="Fixes the phantom, the splits and training; never the keys."
    )
    encryption: Encryption = Field(
        default="ckks",
        description="`masks` is fastest. `none` is a baseline that only simulated sites accept.",
    )
    paillier_bits: int = Field(
        default=KEY_BITS, ge=MIN_KEY_BITS, le=MAX_KEY_BITS, description="Size of a Paillier key."
    )
    value_range: float = Field(
        default=8.0, gt=0, description="Least range of a matrix in the encrypted sum. It widens as weights grow."
    )
    quorum: int = Field(
        default=0, ge=0, description="Fewest sites with which a round may go on. 0: all, or two under `dropout`."
    )
    dropout: float = Field(
        default=0.0, ge=0, lt=1, description="Chance that a simulated site misses a round; the quorum always stays."
    )
    timeout: float = Field(default=3600.0, gt=0, description="Seconds to wait for the sites' replies.")
    engine: Literal["local", "flower"] = Field(
        default="local", description="For `simulate`: in this process, or on Flower's simulation runtime."
    )
    out: str = Field(
        default="", description="Folder for the model, report and metrics. Empty: a new one, named in the log."
    )
    data: DataSettings = DataSettings()
    anonymity: AnonymitySettings = AnonymitySettings()
    dp: DpSettings = DpSettings()
    imaging: ImagingSettings = ImagingSettings()
    lstm: LstmSettings = LstmSettings()
    referral: ReferralSettings = ReferralSettings()
    table: TableSettings = TableSettings()
    train: TrainSettings = TrainSettings()
    unet: UnetSettings = UnetSettings()

    def __post_init__(self) -> None:
        if self.dp.ledger and not (self.dp.epsilon and self.dp.secure):
            raise SettingsError(
                "Sites that keep a ledger train only under DP. Set `dp.epsilon`, and not `dp.secure=false`."
            )
        for ours, theirs in TABLE_NAMES.items():
            if getattr(self.data, ours) and getattr(self.table, theirs):
                raise SettingsError(f"`data.{ours}` and `table.{theirs}` are one setting. Leave one out.")
        if self.dp.colluders and self.encryption == "none":
            raise SettingsError(
                "Without encryption the server sees each site's part, so noise cannot be shared. Leave out either "
                "`dp.colluders` or `encryption=none`."
            )
        if self.dp.colluders and self.train.optimiser != "sgd":
            raise SettingsError("Sites can share the noise only with `train.optimiser=sgd`. Leave out either setting.")
        if self.imaging.phases % self.lstm.segments:
            raise SettingsError(
                f"`lstm.segments` ({self.lstm.segments}) must divide `imaging.phases` ({self.imaging.phases}), so "
                "that segments are equal. Change either."
            )

    @property
    def parts(self) -> int:
        """Into how many the patients are split."""
        return self.folds if self.folds > 1 else HOLD_OUT_PARTS

    @property
    def split_seed(self) -> int:
        return self.seed if self.data.split_seed < 0 else self.data.split_seed

    @property
    def secret_noise(self) -> bool:
        """Whether DP's sampling and noise come from the operating system, and not from `seed`."""
        return bool(self.data.path or self.dp.ledger) if self.dp.secure == "auto" else self.dp.secure

    def for_sites(self, sites: int) -> "Settings":
        """Once the number of sites is known. Where they are left out in turn, each is a fold."""
        return self.replace({"sites": sites, "folds": sites if self.split == "sites" else self.folds})

    def flatten(self) -> dict[str, Value]:
        return flatten(dataclasses.asdict(self))

    def replace(self, changes: Mapping[str, Any]) -> "Settings":
        """A checked copy with the given dotted keys changed."""
        return parse_settings({**self.flatten(), **changes})

    def with_absolute_paths(self) -> "Settings":
        values = self.flatten()
        return self.replace({k: str(Path(str(values[k])).expanduser().resolve()) for k in PATH_KEYS if values[k]})


def parse_settings(values: Mapping[str, Any]) -> Settings:
    """Settings from dotted keys, such as `{"train.epochs": 3}`. Keys left out keep their defaults."""
    check_keys(values)
    nested = nest(values)
    # Flower accepts only declared keys, so those of another package's task travel as one text.
    added = {group: nested.pop(group) for group in list(nested) if group not in Settings.__annotations__}
    settings: Settings = validated(Settings, nested)
    for task, own in added.items():
        if task != settings.task:
            raise SettingsError(f"`{task}.{min(own)}` would have no effect: it needs `task={task}`.")
        settings = settings.replace({"task_settings": json.dumps(_task_values(settings) | own, sort_keys=True)})
    return settings


def parse_task_settings(settings: Settings, kind: type) -> Any:
    """The own settings of another package's task, as an instance of the dataclass `kind`."""
    values, known = _task_values(settings), [field.name for field in dataclasses.fields(kind)]
    if unknown := values.keys() - known:
        raise SettingsError(
            f"There is no setting `{settings.task}.{min(unknown)}`. That task has: {', '.join(known) or 'none'}."
        )
    return validated(kind, values, f"{settings.task}.")


def is_task_setting(key: str) -> bool:
    group, dot, _ = key.rpartition(".")
    return bool(dot) and group not in Settings.__annotations__ and group in installed("task").names


def check_keys(keys: Iterable[str]) -> None:
    known = list(Settings().flatten())
    for key in keys:
        if key not in known and not is_task_setting(key):
            in_a_group = [name for name in known if name.endswith(f".{key}")]
            guesses = in_a_group or difflib.get_close_matches(key.lower(), known, n=1)
            guess = f" Did you mean `{guesses[0]}`?" if guesses else ""
            raise SettingsError(f"There is no setting `{key}`.{guess} `flwr-cardio simulate --settings` lists all.")


def _task_values(settings: Settings) -> dict[str, Value]:
    values: dict[str, Value] = validated(Json[dict[str, Value]], settings.task_settings or "{}", "task_settings")
    return values
