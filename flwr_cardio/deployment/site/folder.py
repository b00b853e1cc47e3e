"""What a site keeps on disk."""

from pathlib import Path
from typing import TYPE_CHECKING

from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import load_ssh_private_key

from flwr_cardio.crypto.identity import Identity
from flwr_cardio.deployment import documents
from flwr_cardio.deployment.apps import hash_of
from flwr_cardio.deployment.certificates import public_pem
from flwr_cardio.deployment.folders import A_PLAN, Folder
from flwr_cardio.deployment.plan import Plan
from flwr_cardio.deployment.site.policy import SitePolicy
from flwr_cardio.errors import DeploymentError, ModelError, PolicyError, RosterError, UnapprovedAppError
from flwr_cardio.models.files import model_digest
from flwr_cardio.privacy.collusion import name_colluders

if TYPE_CHECKING:
    from flwr_cardio.privacy.ledger import Ledger


class SiteFolder(Folder):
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
        self.models = self.path / "models"
        """Those that approved plans start from, by digest."""
        self.node_id_file = self.service / "node-id"
        self.connection_file = self.service / "connection"
        """The last thing that the service said of its connection."""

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
        if not plan.own_app and not policy.accepts_colluders(assumed := int(plan.settings.get("dp.colluders", 0))):
            raise PolicyError(
                f"The plan shares DP's noise, so its epsilon holds only against {name_colluders(assumed)}. If you "
                f"trust that no more will side with each other, set `colluders = {assumed}` in {self.policy_file}."
            )

    def earlier_model(self, digest: str) -> Path:
        folder = self.models / digest
        if not folder.is_dir() or model_digest(folder) != digest:
            raise ModelError(f"{folder} is not the model that the plan starts from. Approve the plan again.")
        return folder

    def own_app(self, plan: Plan) -> bytes:
        """The copy that the site kept when it approved the plan."""
        if not self.app_file.exists() or hash_of(fab := self.app_file.read_bytes()) != plan.app:
            raise UnapprovedAppError(f"{self.app_file} is not the plan's app. Approve the plan again, with `--app`.")
        return fab

    def connection(self) -> str | None:
        """What the running service says of its connection. It may fail where a command in a shell succeeds."""
        if not self.is_started():
            return None
        if not self.connection_file.exists():
            return "The service is of an earlier version."
        return self.connection_file.read_text("utf-8")

    def position(self, plan: Plan) -> int:
        return [member.identity for member in plan.members].index(self.identity().public)

    def ledger(self, run: str = "") -> "Ledger | None":
        policy = self.policy()
        if policy.budget == "none":
            return None
        from flwr_cardio.privacy.ledger import Ledger  # Opacus takes seconds to import

        return Ledger(
            path=self.ledger_file,
            epsilon=policy.budget,
            delta=policy.delta,
            colluders=policy.most_colluders,
            provisioned=True,
            run=run,
        )

    @staticmethod
    def _private(path: Path) -> Path:
        if not path.exists():
            raise DeploymentError(f"{path} is missing. Restore it, or run `site rekey`.")
        if path.stat().st_mode & 0o077:
            raise DeploymentError(f"Other users may read {path}. Run `chmod 600` on it, or `site rekey` if any did.")
        return path
