"""A whole consortium on this machine, driven through its commands: for the demo, the benchmark and the tests."""

import contextlib
import csv
import json
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Self

import numpy as np
import psutil
import tomli_w

from flwr_cardio.api import consortium
from flwr_cardio.cli.main import app
from flwr_cardio.data import phantom
from flwr_cardio.deployment.apps import bundle
from flwr_cardio.deployment.coordinator.folder import ConsortiumFolder
from flwr_cardio.errors import CardioError, FederationError
from flwr_cardio.runtime.processes import free_port
from tools.support.exports import cine_datasets, save

ROOT = Path(__file__).parents[2]
NAMES = ("north", "south", "west", "east")
PROGRAM = (sys.executable, "-m", "flwr_cardio")
PATIENCE_SECONDS = 600
SCHEMA = {
    "label": "outcome",
    "classes": ["well", "ill"],
    "quasi": ["age"],
    "columns": {"age": {"range": [20, 90]}, "marker": {"range": [-5, 5]}},
}


def write_table(path: Path, seed: int, rows: int = 60) -> None:
    random = np.random.default_rng(seed)
    ill = random.integers(2, size=rows)
    cells = zip(random.integers(20, 90, rows), random.normal(4 * ill - 2), np.take(["Well", "ILL"], ill), strict=True)
    path.write_text("age,marker,outcome\n" + "".join(f"{age},{value:.3f},{label}\n" for age, value, label in cells))


def write_dicom(folder: Path, site: int, patients: int) -> list[str]:
    """One hospital's export of phantom patients, with their labels in a manifest. Returns the classes."""
    rows = []
    for index in range(site * patients, (site + 1) * patients):
        patient, name = phantom.draw_patient(0, index), f"P{index:04}"
        study, body = phantom.PhantomSource(patient, phantom.draw_scanner(0, site)).read(), patient.covariates
        spacing = study.spacing.row, study.spacing.column, study.spacing.slices[0]
        size = {"PatientSize": round(body.height_cm / 100, 2), "PatientWeight": round(body.weight_kg, 1)}
        save(cine_datasets(study.images.clip(0, 2**16 - 1), name, spacing=spacing, **size), folder / name)
        rows.append((name, name, patient.label))
    with (folder / "manifest.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("path", "patient", "label"), *rows])
    return sorted({label for *_, label in rows})


def write_app(folder: Path, server: str, client: str, **config: object) -> bytes:
    """A Flower app of two modules with that source, as a bundle."""
    components = {"serverapp": "other_server:app", "clientapp": "other_client:app"}
    project = {
        "project": {"name": "other", "version": "1.0.0", "license": "Apache-2.0", "dependencies": []},
        "tool": {"flwr": {"app": {"publisher": "someone", "components": components, "config": config}}},
    }
    folder.mkdir()
    files = {"pyproject.toml": tomli_w.dumps(project), "other_server.py": server, "other_client.py": client}
    for name, text in files.items():
        (folder / name).write_text(text)
    return bundle(folder)


def wait_until(condition: Callable[[], object], what: str, pause: float = 0.05) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited in vain for {what}.")
        time.sleep(pause)


def ends(process: subprocess.Popen[str], status: int) -> str:
    """Its output, provided that it ends with that status."""
    output = process.communicate(timeout=1800)[0]
    print(output)
    assert process.returncode == status, output
    return output


class Consortium(contextlib.AbstractContextManager):
    """The services are processes of their own. Other commands run in this process, which saves their imports."""

    def __init__(self, root: Path, address: str = "") -> None:
        self.root, self.hub, self.address = root, root / "consortium", address or f"127.0.0.1:{free_port()}"
        self.sites: dict[str, Path] = {}
        self.services: dict[str, subprocess.Popen[bytes]] = {}
        self.command("consortium", "init", self.hub, "--name", "coordinator", "--address", self.address)

    def __exit__(self, *failure: object) -> None:
        for process in self.services.values():
            process.terminate()
        for process in self.services.values():
            process.wait()

    @staticmethod
    def command(*words: object) -> None:
        print(f"\n$ flwr-cardio {shlex.join(map(str, words))}", flush=True)
        app(list(map(str, words)), standalone_mode=False)

    def on(self, name, function, *arguments, **options):
        """Calls it on that party's host."""
        return function(*arguments, **options)

    def popen(self, name, words, **options):
        return self.on(name, subprocess.Popen, list(map(str, words)), **options)

    def launch(self, name: str, command: str, *words: object) -> subprocess.Popen[str]:
        """A command of that party's, in a process of its own."""
        group, folder = ("consortium", self.hub) if name == "hub" else ("site", self.sites[name])
        line = [*PROGRAM, group, command, folder, *words]
        return self.popen(name, line, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)

    def run_until_round(self, name: str, number: int, *words: object) -> subprocess.Popen[str]:
        """Returns when that site has been asked for that round."""
        before, run = len(self.audit(name)), self.launch("hub", "run", *words)

        def asked() -> bool:
            configs = (entry.get("config", {}).get("config", {}) for entry in self.audit(name)[before:])
            return run.poll() is not None or any(config.get("server-round") == number for config in configs)

        wait_until(asked, f"round {number}", pause=0.1)
        assert run.poll() is None, run.stdout.read()
        return run

    def join(self, name: str, data: Path, *options: object, budget: object = "none") -> None:
        self.sites[name] = self.root / name
        self.command("site", "init", self.sites[name], "--name", name, "--data", data, "--budget", budget, *options)
        self.command("consortium", "add", self.hub, self.sites[name] / "request.json")

    def agree(self, *words: object) -> None:
        self.command("consortium", "plan", self.hub, *words)
        folder = ConsortiumFolder(self.hub)
        plan = folder.plan()
        options = ["--fingerprint", plan.fingerprint, *(["--app", folder.app_file] if plan.own_app else [])]
        for member in plan.members:
            self.command("site", "approve", self.sites[member.name], folder.plan_file, *options)

    def start(self, *names: str, program: Sequence[str] = (*PROGRAM, "site", "start")) -> Self:
        """Names are those of sites, or `hub`. With none, all start."""
        for name in names or ("hub", *self.sites):
            words = [*PROGRAM, "consortium", "start", self.hub] if name == "hub" else [*program, self.sites[name]]
            print(
                f"\n$ flwr-cardio {'consortium' if name == 'hub' else 'site'} start {shlex.quote(str(words[-1]))} &",
                flush=True,
            )
            with (self.root / f"{name}.log").open("ab") as log:
                self.services[name] = self.popen(name, words, stdout=log, stderr=log)
        return self

    def wait_for_sites(self) -> None:
        """Until every site that was started serves the present plan."""

        def ready() -> bool:
            if stopped := [name for name, process in self.services.items() if process.poll() is not None]:
                raise CardioError(f"The service of {stopped[0]} stopped:\n{self.log(stopped[0])}")
            try:
                status, sites = self.on("hub", consortium.status, self.hub), self.services.keys() - {"hub"}
            # The server is starting afresh.
            except FederationError:
                return False
            online = {site["name"] for site in status.sites if site["online"]}
            return online >= sites and all(str(status.plan) in self.log(name) for name in sites)

        wait_until(ready, "the sites to connect", pause=1)

    def kill(self, name: str) -> None:
        """As a power cut would."""
        process = self.services.pop(name)
        for each in [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                each.send_signal(signal.SIGKILL)
        process.wait()

    def log(self, name: str) -> str:
        return (self.root / f"{name}.log").read_text()

    def audit(self, name: str) -> list[dict]:
        return list(map(json.loads, (self.sites[name] / "audit.jsonl").read_text().split("\n")[:-1]))

    def models(self, run: str = "") -> list[dict[str, bytes]]:
        """The files of each site's model of that run, or of its latest."""
        folders = (
            max(site.glob(f"runs/{run or '*'}/model"), key=lambda p: p.stat().st_mtime) for site in self.sites.values()
        )
        return [{file.name: file.read_bytes() for file in folder.iterdir()} for folder in folders]
