import io
import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

from flwr.cli.build import build_fab_from_disk
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from flwr_cardio import __version__
from flwr_cardio.runtime.bundle import thin_app
from tools.generate import generated_files

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def test_generated_tables_and_pages_match_the_code():
    for path, text in generated_files().items():
        assert path.read_text(encoding="utf-8") == text, "run `make generated`"


def test_the_version_is_the_projects():
    assert PROJECT["version"] == __version__


def test_ci_insists_on_the_oldest_python_that_is_claimed():
    oldest = re.match(r">=([\d.]+)", PROJECT["requires-python"])[1]
    assert f"OLDEST_PYTHON={oldest}\n" in (ROOT / ".ci/run").read_text()


def test_the_lock_pins_every_dependency_within_its_range():
    pins = (line.split("==") for line in (ROOT / "requirements.lock").read_text().splitlines()[1:])
    locked = {canonicalize_name(name): version for name, version in pins}
    for requirement in map(Requirement, sum(PROJECT["optional-dependencies"].values(), PROJECT["dependencies"])):
        assert locked[canonicalize_name(requirement.name)] in requirement.specifier


def test_the_fab_holds_no_code_and_no_stray_file(tmp_path):
    for file in ("pyproject.toml", "LICENSE"):
        shutil.copy(ROOT / file, tmp_path)
    wanted = {str(file.relative_to(tmp_path)) for file in tmp_path.rglob("*") if file.is_file()}
    for stray in ("keys/site.json", "notes.md", "run/metrics.json", "flwr_cardio/patients.json", "old/conf/a.yaml"):
        (tmp_path / stray).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / stray).write_text("secret")
    assert set(zipfile.ZipFile(io.BytesIO(build_fab_from_disk(tmp_path))).namelist()) == wanted | {".info/CONTENT"}


def test_the_thin_app_is_reproducible_and_names_the_same_apps_as_the_checkout():
    assert thin_app() == thin_app.__wrapped__()
    thin = tomllib.loads(zipfile.ZipFile(io.BytesIO(thin_app())).read("pyproject.toml").decode())
    own = tomllib.loads((ROOT / "pyproject.toml").read_text())
    assert thin["tool"]["flwr"]["app"].items() <= own["tool"]["flwr"]["app"].items()


def test_the_wheel_runs_outside_the_checkout(command, cohort_folder, tmp_path):
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "site")
    weights = {file.relative_to(ROOT) for file in ROOT.glob("flwr_cardio/**/*.safetensors")}
    assert all((tmp_path / "site" / file).is_file() for file in weights)
    # With a cold cache and two cores, this also segments in worker processes.
    own = {"PYTHONPATH": str(tmp_path / "site"), "XDG_CACHE_HOME": str(tmp_path / "cache"), "LOKY_MAX_CPU_COUNT": "2"}
    installed = {"cwd": tmp_path, "env": os.environ | own}
    where = [sys.executable, "-c", "from flwr_cardio.runtime.overrides import CONF; print(CONF)"]
    assert Path(subprocess.check_output(where, text=True, **installed).strip()).is_relative_to(tmp_path)

    result = command("simulate", f"data.path={cohort_folder}", "preset=paper", "rounds=1", "out=run", **installed)
    assert result.returncode == 0, result.stderr
    assert json.loads((tmp_path / "run/model/model.json").read_text())["lstm"]["hidden"] == 256
