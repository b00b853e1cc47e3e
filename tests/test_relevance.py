"""A setting either changes the run, or is refused."""

import json
import re
import shlex
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from flwr_cardio.api.simulate import simulate
from flwr_cardio.cli import simulate as command
from flwr_cardio.errors import SettingsError
from flwr_cardio.federation import client_app, server_app
from flwr_cardio.runtime.local_engine import LocalGrid, run_locally
from flwr_cardio.settings import parse_settings
from flwr_cardio.settings.dotted import flatten
from flwr_cardio.tasks.relevance import drop_excused, refuse_idle

ROOT = Path(__file__).parents[1]
QUICK = {"task": "table", "table.rows": 60, "sites": 2, "rounds": 3, "encryption": "none"}
CHANGES = {
    "table.hidden": 5,
    "table.layers": 1,
    "table.activation": "silu",
    "table.ridge": 1,
    "table.whiten": True,
    "table.loss": "absolute",
    "table.label": "pain",
    "train.batch_size": 8,
    "train.weight_decay": 0.5,
    "train.proximal_mu": 1,
    "train.server_momentum": 0.1,
    "train.server_learning_rate": 0.5,
    "dp.clip": 0.01,
    "dp.sampling_rate": 0.3,
    "anonymity.k": 10,
    "lstm.hidden": 8,
    "unet.rounds": 2,
    "data.patients": 7,
    "dropout": 0.9,
}
CONTEXTS = st.fixed_dictionaries(
    {"train.epochs": st.just(2)},
    optional={
        "model": st.just("mlp"),
        "table.targets": st.just("pressure"),
        "train.method": st.sampled_from(["fedavg", "fedprox", "fedavgm", "fedadam"]),
        "train.optimiser": st.just("adamw"),
    },
)


@pytest.fixture(scope="module")
def model_of(tmp_path_factory):
    def train(values):
        folder = simulate(parse_settings(QUICK | values | {"out": str(tmp_path_factory.mktemp("run"))})).folder
        return (folder / "model/table.safetensors").read_bytes()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("flwr_cardio.federation.results.result_files", lambda report: {})
        yield train


@settings(max_examples=3)
@given(context=CONTEXTS)
def test_a_setting_changes_the_model_or_is_refused_by_name(model_of, context):
    usual = model_of(context)
    for key, value in CHANGES.items():
        try:
            outcome = model_of(context | {key: value})
        except SettingsError as error:
            outcome = str(error)
        assert outcome != usual, key
        assert isinstance(outcome, bytes) or outcome.startswith(f"`{key}` would have no effect")


@pytest.mark.parametrize(
    ("values", "remedy"),
    [
        ({"table.targets": "pressure"}, "`task=table`"),
        ({"data.path": "/studies", "data.masks": "/masks"}, "`segmenter=unet` or `segmenter=contours`"),
        ({"data.labels": "/labels.csv"}, "`data.path`"),
        ({"imaging.equalise": False}, "`segmenter=kmeans`"),
        ({"dp.secure": True}, "`dp.epsilon`"),
        ({"dp.epsilon": 1, "dp.budget": 4}, "`dp.ledger`"),
        ({"dp.epsilon": 1, "anonymity.k": 10}, "without DP"),
    ],
    ids=str,
)
def test_both_ways_of_running_name_what_a_setting_needs(values, remedy):
    with pytest.raises(SettingsError, match=remedy):
        simulate(parse_settings(values))
    with pytest.raises(SettingsError, match=remedy):
        run_locally(server_app.app, LocalGrid(client_app.app, 2, values))


def test_k_is_refused_for_a_table_without_quasi_identifiers(tmp_path):
    (tmp_path / "rows.csv").write_text("marker,outcome\n" + "".join(f"{n % 7}.5,{'ab'[n % 2]}\n" for n in range(40)))
    values = {"task": "table", "data.path": str(tmp_path / "rows.csv"), "table.label": "outcome", "anonymity.k": 10}
    with pytest.raises(SettingsError, match=r"`table\.quasi`"):
        simulate(parse_settings(values))


def test_masks_may_serve_the_segmenter_of_an_earlier_model():
    values = {"data.path": "studies", "data.masks": "masks"}
    assert drop_excused(parse_settings(values | {"init": "run"}), typed=()).data.masks == "masks"
    assert not drop_excused(parse_settings(values), typed=()).data.masks


def test_a_stage_is_no_task():
    with pytest.raises(SettingsError, match="There is no task `diagnosis`"):
        simulate(parse_settings({"task": "diagnosis"}))


def test_what_a_preset_or_another_job_needs_is_not_refused(model_of, tmp_path):
    quick = [f"{key}={value}" for key, value in QUICK.items()]
    command.simulate([*quick, "preset=surrogate", "model=linear", "table.targets=pressure", f"out={tmp_path}"])
    command.simulate([*quick, "model=linear,mlp", "table.hidden=3", f"out={tmp_path}"], multirun=True)
    cards = (json.loads(file.read_text()) for file in sorted(tmp_path.glob("jobs/*/model/model.json")))
    assert [card["hidden"] for card in cards] == [0, 3]


def test_no_command_in_the_docs_is_refused():
    pages = [ROOT / "README.md", *(page for page in ROOT.glob("docs/*.md") if page.name != "commands.md")]
    lines = [line for page in pages for line in re.findall(r"flwr-cardio simulate ([^#`\\\n]*)", page.read_text())]
    single_runs = [line for line in lines if "-m " not in line and "sweep=" not in line]
    # The example extension's tasks are not installed here.
    single_runs = [line for line in single_runs if not re.search("task=(body_size|stature)", line)]
    assert len(single_runs) > 10
    for line in single_runs:
        typed = dict(word.split("=") for word in shlex.split(line) if "=" in word)
        preset = ROOT / f"conf/preset/{typed.pop('preset')}.yaml" if "preset" in typed else None
        values = flatten(yaml.safe_load(preset.read_text())) if preset else {}
        values.pop("defaults", None)
        refuse_idle(drop_excused(parse_settings(values | typed), typed=typed))
