"""What a coordinator keeps on disk."""

from pathlib import Path
from typing import Literal

from flwr_cardio.crypto.wire import WireModel
from flwr_cardio.deployment import documents
from flwr_cardio.deployment.apps import bundle, hash_of
from flwr_cardio.deployment.folders import A_PLAN, Folder
from flwr_cardio.deployment.plan import Address, Plan
from flwr_cardio.deployment.roster import Name, RosterEntry
from flwr_cardio.errors import DeploymentError


class Roster(WireModel):
    format: Literal[1] = 1
    coordinator: Name
    address: Address
    members: tuple[RosterEntry, ...] = ()

    @property
    def host(self) -> str:
        return self.address.rpartition(":")[0].strip("[]")

    @property
    def port(self) -> int:
        return int(self.address.rpartition(":")[2])


class Link(WireModel):
    """Where the running SuperLink listens on loopback, and the node id that it gave each member."""

    port: int
    nodes: dict[str, int]


class ConsortiumFolder(Folder):
    command, marker = "consortium", "consortium.json"
    VARIABLE = "FLWR_CARDIO_CONSORTIUM"
    """By which the ServerApp finds the folder."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.roster_file = self.path / self.marker
        self.authority_file = self.path / "ca.crt"
        self.authority_key_file = self.path / "ca.key"
        self.certificate_file = self.path / "server.crt"
        self.server_key_file = self.path / "server.key"
        self.readiness_file = self.service / "readiness.json"
        self.link_file = self.service / "link.json"

    def roster(self) -> Roster:
        return documents.read(self.roster_file, Roster, "a consortium's roster")

    def plan(self) -> Plan:
        if not self.plan_file.exists():
            raise DeploymentError("There is no plan yet. Write one with `flwr-cardio consortium plan`.")
        return documents.read(self.plan_file, Plan, A_PLAN)

    def app(self, plan: Plan) -> bytes:
        if hash_of(fab := bundle(self.app_file)) != plan.app:
            raise DeploymentError(f"{self.app_file} is not the plan's app. Write the plan again, with its settings.")
        return fab

    def link(self) -> Link:
        return documents.read(self.link_file, Link, "what `consortium start` writes")
