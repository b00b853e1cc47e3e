"""Provisioned folders, and a network that joins the real gates to the real ServerApp within this process."""

import json

import pytest
from flwr.app import Context, RecordDict
from flwr.server.superlink.linkstate.utils import create_message_error_unavailable_res_message

from flwr_cardio.api import consortium, site
from flwr_cardio.deployment import documents
from flwr_cardio.deployment.apps import hash_of
from flwr_cardio.deployment.coordinator.folder import ConsortiumFolder, Link
from flwr_cardio.deployment.coordinator.proxy import find_caddy
from flwr_cardio.deployment.coordinator.server_app import conduct, recorded_runs
from flwr_cardio.deployment.site.folder import SiteFolder
from flwr_cardio.deployment.site.gate import Gate
from flwr_cardio.deployment.site.runs import SiteRun
from flwr_cardio.errors import DeploymentError, FederationError
from flwr_cardio.plugin.session_state import SessionState
from flwr_cardio.runtime.local_engine import LocalGrid
from flwr_cardio.runtime.superlink import name_sites
from tools.support.consortium import NAMES, SCHEMA, write_table
from tools.support.hosts import why_no_hosts


class Network(LocalGrid):
    """`meddle(name, message, deliver)` stands between the server and each site. Node ids differ from run to run."""

    delivers_at_once = False

    def __init__(self, study, config=None, meddle=None, app=None):
        plan = study.hub.plan()
        own = {} if plan.own_app else {"plan": plan.fingerprint, "resume": "", "timeout": 60.0}
        config = plan.settings | own | (config or {})
        super().__init__(None, 0, config)
        self.study, self.meddle, self.app = study, meddle, app or study.hub.app_file.read_bytes()
        self.names = {self.run.run_id // 2 + n: member.name for n, member in enumerate(plan.members)}
        self.offline = set()
        documents.write(study.hub.link_file, Link(port=1, nodes={name: node for node, name in self.names.items()}))

    def get_node_ids(self):
        return [node for node, name in self.names.items() if name not in self.offline]

    def deliver(self, message):
        node = message.metadata.dst_node_id

        def deliver(message, **changes):
            context = Context(self.run.run_id, node, {}, RecordDict(), self.server_context.run_config | changes)
            return self.study.gates[self.names[node]].answer(message, context, hash_of(self.app))

        return self.meddle(self.names[node], message, deliver) if self.meddle else deliver(message)

    def conduct(self):
        conduct(self.study.hub, self, self.server_context)
        return recorded_runs(self.study.hub)[-1]


class Study:
    """Hospitals with small tables, which keep a run quick."""

    def __init__(self, root, sites=3, **policy):
        self.root, self.hub, self.sites, self.gates = root, ConsortiumFolder(root / "hub"), {}, {}
        self.schema = root / "schema.json"
        consortium.init(self.hub.path, "coordinator", "127.0.0.1:1")
        self.schema.write_text(json.dumps(SCHEMA))
        for name in NAMES[:sites]:
            self.join(name, **policy)

    def make_site(self, name, **policy):
        write_table(self.root / f"{name}.csv", len(self.sites))
        self.sites[name] = SiteFolder(self.root / name)
        own = {"name": name, "budget": "none", "data": {"path": self.root / f"{name}.csv"}}
        site.init(self.sites[name].path, own | policy)
        self.restart(name)
        return self.sites[name].request_file

    def join(self, name, **policy):
        consortium.add(self.hub.path, [self.make_site(name, **policy)])

    def restart(self, name):
        self.gates[name] = Gate(self.sites[name])

    def plan(self, settings=None, **options):
        table = {"task": "table", "table.schema": str(self.schema), "rounds": 4}
        return consortium.plan(self.hub.path, table | (settings or {}), **options)

    def approve(self, *names):
        plan = self.hub.plan()
        for name in names or [member.name for member in plan.members]:
            site.approve(self.sites[name].path, self.hub.plan_file, plan.fingerprint, self.hub.app_file)
        return self

    def agree(self, settings=None, **options):
        self.plan(settings, **options)
        return self.approve()

    def network(self, config=None, meddle=None, app=None):
        return Network(self, config, meddle, app)

    def run(self, config=None, meddle=None, app=None):
        return self.network(config, meddle, app).conduct()

    def resume(self, meddle=None):
        for name in self.sites:
            self.restart(name)
        last = recorded_runs(self.hub)[-1]
        return self.run(last.config | {"resume": last.name}, meddle)

    def model(self, record):
        """The one that all the sites which finished hold."""
        folders = [self.sites[name].runs / record.name / "model" for name in record.finished_at]
        first, *others = ({file.name: file.read_bytes() for file in folder.iterdir()} for folder in folders)
        assert first
        assert all(other == first for other in others)
        return first

    def uploads(self, name):
        entries = site.audit(self.sites[name].path).entries
        return [upload for entry in entries for upload in entry.get("ciphertexts", ())]

    def session(self, name):
        """The mod's state in the site's latest run."""
        return SessionState.load(SiteRun(self.sites[name].runs, recorded_runs(self.hub)[-1].name).load())

    @staticmethod
    def round_of(message):
        return message.content.config_records.get("config", {}).get("server-round")

    @staticmethod
    def lost(message):
        """As the SuperLink reports it, which is in its own name."""
        return create_message_error_unavailable_res_message(message.metadata, "node_unavail")

    def failure(self, **options):
        """Why a run fails, with the sites' names as `consortium run` gives them."""
        network = self.network(**options)
        with pytest.raises(FederationError) as failure:
            network.conduct()
        return name_sites(str(failure.value), self.hub.link().nodes)


@pytest.fixture
def new_study(tmp_path, monkeypatch):
    """In this process a site that is away never returns by itself, so no one waits. Drawing reports is slow."""
    for module in ("exchange", "handshake"):
        monkeypatch.setattr(f"flwr_cardio.plugin.{module}.CONNECT_SECONDS", 0)
    monkeypatch.setattr("flwr_cardio.deployment.coordinator.roll_call.GRACE_SECONDS", 0)
    monkeypatch.setattr("flwr_cardio.plugin.exchange.pause", lambda since: None)
    monkeypatch.setattr("flwr_cardio.federation.results.result_files", lambda report: {})
    return lambda sites=3, **policy: Study(tmp_path, sites, **policy)


@pytest.fixture
def study(new_study):
    return new_study()


@pytest.fixture(scope="session")
def caddy():
    try:
        return find_caddy()
    except DeploymentError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def namespaces(offline):
    if reason := why_no_hosts():
        pytest.skip(reason)
