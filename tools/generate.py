"""Rewrites the parts of pyproject.toml and of the docs that follow from the settings' dataclasses."""

import tomllib
from pathlib import Path

import tomli_w
from packaging.requirements import Requirement

from flwr_cardio.runtime.bundle import run_config_table
from flwr_cardio.settings import Settings, describe_settings

ROOT = Path(__file__).parents[1]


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


def settings_table() -> str:
    rows = [
        f"| `{key}` | {default and f'`{default}`'} | {meaning} |\n" for key, default, meaning in describe_settings()
    ]
    return "".join(["\n| Key | Default | Meaning |\n|---|---|---|\n", *rows])


def generated_files() -> dict[Path, str]:
    """Each file's whole text: what stands up to its marker line, and then the generated part."""
    parts = {ROOT / "pyproject.toml": flower_tables(), ROOT / "docs/settings.md": settings_table()}
    texts = {}
    for path, part in parts.items():
        text = path.read_text(encoding="utf-8")
        texts[path] = text[: text.index("\n", text.index("`make generated` writes")) + 1] + part
    return texts


if __name__ == "__main__":
    for file, content in generated_files().items():
        file.write_text(content, encoding="utf-8")
