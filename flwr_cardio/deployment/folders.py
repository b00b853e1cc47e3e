"""What a site and a coordinator keep on disk. Each has one folder, which only its owner can open."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, ClassVar, Literal, Self

from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import load_ssh_private_key

from flwr_cardio.crypto.identity import Identity
from flwr_cardio.crypto.wire import WireModel
from flwr_cardio.deployment import documents
from flwr_cardio.deployment.certificates import public_pem
from flwr_cardio.deployment.plan import Address, Plan
from flwr_cardio.deployment.roster import Member, Name
from flwr_cardio.deployment.site.policy import SitePolicy
from flwr_cardio.errors import DeploymentError, PolicyError, RosterError

if TYPE_CHECKING:
    from flwr_cardio.privacy.ledger import Ledger

A_PLAN = "the plan.json that `consortium plan` wrote"


class _Folder:
    command: ClassVar[str]
    marker: ClassVar[str]
    """The file that `init` writes last."""

    def __init__(self, path: Path) -> None:
        self.path = path.expanduser().resolve()
        self.plan_file = self.path / "plan.json"
        self.runs = self.path / "runs"
        self.service = self.path / "service"
        """What the services make anew at each start."""

    @classmethod
    def open(cls, path: Path) -> Self:
        folder = cls(path)
        try:
            (folder.path / cls.marker).stat()
        except OSError as error:
            raise DeploymentError(
                f"{folder.path} is not a {cls.command} folder of this user ({cls.marker}: {error.strerror}). "
                f"`flwr-cardio {cls.command} init` makes one."
            ) from error
        return folder

    @classmethod
    def create(cls, path: Path) -> Self:
        folder = cls(path)
        try:
            folder.path.mkdir(parents=True, exist_ok=True)
            if any(folder.path.iterdir()):
                raise DeploymentError(f"{folder.path} is not empty, and its keys must not be lost. Name a new folder.")
            folder.path.chmod(0o700)
        except OSError as error:
            raise DeploymentError(f"Cannot make {folder.path} ({error.strerror}). Name another folder.") from error
        return folder

    @contextmanager
    def started(self) -> Iterator[None]:
        """Held by the running service. The system lets go of it however that ends."""
        with self._lock() as lock:
            if self.is_started():
                raise DeploymentError(f"`{self.command} start` is already running for {self.path}.")
            # It waits, since `is_started` in another process holds the lock for an instant.
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def is_started(self) -> bool:
        with self._lock() as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False

    def _lock(self) -> BinaryIO:
        return open(self.path / ".lock", "ab", opener=partial(os.open, mode=0o600))


class SiteFolder(_Folder):
    command, marker = "site", "policy.toml"

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.policy_file = self.path / self.marker
        self.identity_file = self.path / "identity.key"
        self.node_key_file = self.path / "node.key"
        self.request_file = self.path / "request.json"
        self.audit_file = self.path / "audit.jsonl"
        self.ledger_file = self.path / "ledger.sqlite"
        self.log_file = self.path / "site.log"

    def policy(self) -> SitePolicy:
        return SitePolicy.load(self.policy_file)

    def identity(self) -> Identity:
        return documents.read(self._private(self.identity_file), Identity, "the site's key")

    def node_key(self) -> ec.EllipticCurvePrivateKey:
        try:
            key = load_ssh_private_key(self._private(self.node_key_file).read_bytes(), None)
        except (OSError, ValueError) as error:
            raise DeploymentError(f"{self.node_key_file} is damaged. Restore it, or run `site rekey`.") from error
        assert isinstance(key, ec.EllipticCurvePrivateKey)
        return key

    def approved(self) -> Plan:
        """The plan, provided that it still suits the policy and the keys."""
        if not self.plan_file.exists():
            raise PolicyError("This site has approved no plan. Get one from the coordinator, and run `site approve`.")
        plan = documents.read(self.plan_file, Plan, A_PLAN)
        self.admit(plan)
        return plan

    def admit(self, plan: Plan) -> None:
        plan.check()
        policy = self.policy()
        own = policy.name, self.identity().public, public_pem(self.node_key())
        if own not in [(member.name, member.identity, member.node_key) for member in plan.members]:
            raise RosterError(
                f"The plan's roster does not list {policy.name} with this site's keys. Send the coordinator "
                f"{self.request_file}, and approve the next plan. If you did send it, the keys were swapped: "
                "tell the other sites."
            )
        if objections := list(plan.objections(policy.demands)):
            raise PolicyError(f"The plan is at odds with {self.policy_file}, by which {' Also, '.join(objections)}")

    def position(self, plan: Plan) -> int:
        return [member.identity for member in plan.members].index(self.identity().public)

    def ledger(self, run: str = "") -> "Ledger | None":
        policy = self.policy()
        if policy.budget == "none":
            return None
        from flwr_cardio.privacy.ledger import Ledger  # Opacus takes seconds to import

        return Ledger(path=self.ledger_file, epsilon=policy.budget, delta=policy.delta, provisioned=True, run=run)

    @staticmethod
    def _private(path: Path) -> Path:
        if not path.exists():
            raise DeploymentError(f"{path} is missing. Restore it, or run `site rekey`.")
        if path.stat().st_mode & 0o077:
            raise DeploymentError(f"Other users may read {path}. Run `chmod 600` on it, or `site rekey` if any did.")
        return path


class Charter(WireModel):
    format: Literal[1] = 1
    coordinator: Name
    address: Address
    members: tuple[Member, ...] = ()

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


class ConsortiumFolder(_Folder):
    command, marker = "consortium", "consortium.json"
    VARIABLE = "FLWR_CARDIO_CONSORTIUM"
    """By which the ServerApp finds the folder."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.charter_file = self.path / self.marker
        self.authority_file = self.path / "ca.crt"
        self.authority_key_file = self.path / "ca.key"
        self.certificate_file = self.path / "server.crt"
        self.server_key_file = self.path / "server.key"
        self.app_file = self.path / "app.fab"
        self.link_file = self.service / "link.json"

    def charter(self) -> Charter:
        return documents.read(self.charter_file, Charter, "a consortium's roster")

    def plan(self) -> Plan:
        if not self.plan_file.exists():
            raise DeploymentError("There is no plan yet. Write one with `flwr-cardio consortium plan`.")
        return documents.read(self.plan_file, Plan, A_PLAN)

    def link(self) -> Link:
        return documents.read(self.link_file, Link, "what `consortium start` writes")
