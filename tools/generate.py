"""Rewrites Flower's tables in pyproject.toml and the manual's reference pages from the code."""

import inspect
import tomllib
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

import click
import tomli_w
import typer
from packaging.requirements import Requirement

import flwr_cardio
from flwr_cardio.cli.main import app
from flwr_cardio.deployment.site.policy import SitePolicy
from flwr_cardio.runtime.bundle import run_config_table
from flwr_cardio.settings import Settings
from flwr_cardio.settings.dotted import describe_settings

ROOT = Path(__file__).parents[1]
HELP_WIDTH = 80
LEAST_USES_OF_SHARED = 3
# What stands in place of the long lists at the end of these commands' help.
EPILOGS_ELSEWHERE = {
    "simulate": "[Settings](settings.md) lists the keys.",
    "personalise": "Its parameters are those of [`circulation`](#circulation).",
}


def flower_tables() -> str:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    requirements = sum(project["optional-dependencies"].values(), project["dependencies"])
    return "\n".join(
        [
            tomli_w.dumps({"tool": {"flwr": {"app": {"config": run_config_table(Settings())}}}}),
            "# Flower runs `uv sync` before every run. With nothing to fetch, that works offline.",
            tomli_w.dumps(
                {"tool": {"uv": {"exclude-dependencies": sorted({Requirement(r).name for r in requirements})}}}
            ),
        ]
    )


def settings_table(title: str, described: Iterable[tuple[str, str, str]]) -> str:
    rows = [f"| `{key}` | {default and f'`{default}`'} | {meaning} |\n" for key, default, meaning in described]
    return "".join([f"\n## {title}\n\n| Key | Default | Meaning |\n|---|---|---|\n", *rows])


def describe_policy() -> Iterator[tuple[str, str, str]]:
    for key, field in SitePolicy.model_fields.items():
        if field.description:
            yield key, "" if field.is_required() else str(field.default).lower(), field.description


def settings() -> str:
    return settings_table("A run", describe_settings(Settings)) + settings_table("A site's policy", describe_policy())


def command_contexts(group: click.Group, parent: click.Context) -> Iterator[click.Context]:
    """Of every command in the group, at any depth."""
    for name, command in group.commands.items():
        context = click.Context(command, parent, name, terminal_width=HELP_WIDTH, help_option_names=[])
        if isinstance(command, click.Group):
            yield from command_contexts(command, context)
        else:
            yield context


def option_help(context: click.Context) -> dict[click.Option, tuple[str, str]]:
    """Each option's line of `--help`, as its usage and its meaning."""
    options = [option for option in context.command.params if isinstance(option, click.Option)]
    return {option: line for option in options if (line := option.get_help_record(context))}


def command_section(context: click.Context, shared: Collection[tuple[str, str]]) -> str:
    title, notes = context.command_path.removeprefix("flwr-cardio "), []
    if hidden := [option for option, line in option_help(context).items() if line in shared]:
        for option in hidden:
            option.hidden = True
        notes.append("[Shared options](#shared-options): " + ", ".join(f"`{o.opts[0]}`" for o in hidden) + ".")
    if title in EPILOGS_ELSEWHERE:
        context.command.epilog = None
        notes.append(EPILOGS_ELSEWHERE[title])
    return "\n".join([f"\n## {title}\n\n```text\n{context.get_help()}\n```\n", *(f"{note}\n" for note in notes)])


def commands() -> str:
    group = typer.main.get_command(app)
    contexts = list(command_contexts(group, click.Context(group, info_name="flwr-cardio")))
    uses = Counter(line for context in contexts for line in option_help(context).values())
    shared = [line for line, count in uses.items() if count >= LEAST_USES_OF_SHARED]
    rows = [f"| `{usage}` | {meaning} |\n" for usage, meaning in shared]
    sections = [command_section(context, shared) for context in contexts]
    return "".join(["\n## Shared options\n\n| Option | Meaning |\n|---|---|\n", *rows, *sections])


def public_names() -> str:
    """A table for readers of the Markdown, and then the lines at which mkdocstrings puts each whole docstring."""
    rows, directives = [], []
    for name in sorted(flwr_cardio.__all__, key=str.casefold):
        item = getattr(flwr_cardio, name)
        home = f"{item.__module__}.{item.__name__}"
        rows.append(f"| [`{name}`](#{home}) | {inspect.getdoc(item).splitlines()[0]} |\n")
        directives.append(f"::: {home}\n")
    return "".join(["\n| Name | Purpose |\n|---|---|\n", *rows, "\n", *directives])


def generated_files() -> dict[Path, str]:
    """Each file's whole text: what stands up to its marker line, and then the generated part."""
    parts = {
        ROOT / "pyproject.toml": flower_tables(),
        ROOT / "docs/commands.md": commands(),
        ROOT / "docs/python.md": public_names(),
        ROOT / "docs/settings.md": settings(),
    }
    texts = {}
    for path, part in parts.items():
        text = path.read_text(encoding="utf-8")
        texts[path] = text[: text.index("\n", text.index("`make generated` writes")) + 1] + part
    return texts


if __name__ == "__main__":
    for file, content in generated_files().items():
        file.write_text(content, encoding="utf-8")
