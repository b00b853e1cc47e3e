"""Usage: python -m tools.deploy_demo [FOLDER] [--rounds N] [--patients N]

Provisions a SuperLink, its proxy and three SuperNodes on loopback, each with its own DICOM folder of synthetic
patients, trains under TLS and CKKS, and checks that every site holds the same model.
"""

import argparse
import hashlib
import tempfile
from pathlib import Path

from flwr_cardio.cli.failure import exit_on_failure, unwind_on_signals
from flwr_cardio.deployment.coordinator.proxy import find_caddy
from flwr_cardio.errors import CardioError
from tools.support.consortium import NAMES, Consortium, write_dicom


def provision(root: Path, rounds: int, patients: int) -> Consortium:
    find_caddy()
    consortium, classes = Consortium(root), set()
    for site, name in enumerate(NAMES[:3]):
        print(f"\nWriting {patients} synthetic patients as DICOM for {name}.", flush=True)
        classes.update(write_dicom(root / f"{name}-dicom", site, patients))
        consortium.join(name, root / f"{name}-dicom")
    consortium.agree("--classes", ",".join(sorted(classes)), f"rounds={rounds}")
    return consortium


def train(consortium: Consortium) -> None:
    consortium.wait_for_sites()
    consortium.command("site", "check", consortium.sites["north"])
    consortium.command("consortium", "run", consortium.hub)
    consortium.command("site", "status", consortium.sites["north"])
    consortium.command("site", "audit", consortium.sites["north"])
    digests = [hashlib.sha256(repr(sorted(model.items())).encode()).hexdigest() for model in consortium.models()]
    print("", *(f"{digest}  {name}" for digest, name in zip(digests, consortium.sites, strict=True)), sep="\n")
    if len(set(digests)) > 1:
        raise CardioError("The sites hold different models.")
    print(f"Every site holds the same model. The folders are in {consortium.root}.")


def main() -> None:
    parser = argparse.ArgumentParser("python -m tools.deploy_demo")
    parser.add_argument("folder", nargs="?", type=Path, help="a new one under outputs/ by default")
    parser.add_argument("--rounds", type=int, default=50)
    parser.add_argument("--patients", type=int, default=20, help="at each site")
    options = parser.parse_args()
    if options.folder is None:
        Path("outputs").mkdir(exist_ok=True)
    root = options.folder or Path(tempfile.mkdtemp(prefix="deploy-demo-", dir="outputs"))
    unwind_on_signals()
    with exit_on_failure(), provision(root, options.rounds, options.patients).start() as consortium:
        train(consortium)


if __name__ == "__main__":
    main()
