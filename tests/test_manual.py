"""What the manual names must exist. `make docs` checks its links, and test_tutorials.py runs its tutorials."""

import re
from pathlib import Path

import pytest
import typer

from flwr_cardio.cli.main import app
from flwr_cardio.settings import Settings
from flwr_cardio.settings.dotted import describe_settings

ROOT = Path(__file__).parents[1]
MANUAL = "".join(page.read_text(encoding="utf-8") for page in sorted(ROOT.glob("docs/*.md")))


def test_every_command_exists_and_takes_the_options_that_it_is_shown_with():
    shell = "".join(re.findall(r"```sh\n(.*?)```", MANUAL, flags=re.DOTALL)).replace("\\\n", "")
    typed = [line.split() for line in re.findall(r"^flwr-cardio ([^#|\n]+)", shell, flags=re.MULTILINE)]
    assert len(typed) > 50
    main = typer.main.get_command(app)
    for words in typed:
        command = main
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        options = {name for parameter in command.params for name in parameter.opts + parameter.secondary_opts}
        assert {word for word in words if word.startswith("-")} <= options, command.name


def test_every_setting_exists():
    keys = {key for key, _, _ in describe_settings(Settings)}
    groups = "|".join({key.split(".")[0] for key in keys if "." in key})
    assert set(re.findall(rf"(?<=[` ])(?:{groups})\.[a-z_]+(?=[=`])", MANUAL)) <= keys


@pytest.mark.parametrize("pattern", [r"`([\w/]+/\w+\.py)`", r"\b((?:simulations|benchmarks)(?:\.(?!md)\w+)+)"])
def test_every_module_exists(pattern):
    names = {name.removesuffix(".py").replace(".", "/") for name in re.findall(pattern, MANUAL)}
    # The architecture page gives the modules of `deployment` without that folder.
    homes = [ROOT, ROOT / "flwr_cardio", ROOT / "flwr_cardio/deployment"]
    places = {name: [home / f"{name}{end}" for home in homes for end in (".py", "")] for name in names}
    assert names
    assert [name for name in names if not any(map(Path.exists, places[name]))] == []
