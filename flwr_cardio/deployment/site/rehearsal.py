"""One round of each stage of the plan, at this site alone. Nothing is sent or kept, so it costs no privacy budget."""

import tempfile
from pathlib import Path

from flwr_cardio.data.site_data import SiteData
from flwr_cardio.errors import FederationError
from flwr_cardio.federation import client_app
from flwr_cardio.federation.server_app import Conductor
from flwr_cardio.federation.sites import build_site
from flwr_cardio.federation.steps import RunProgress
from flwr_cardio.plugin.handshake import Membership
from flwr_cardio.plugin.host import Host, Mode, hosting
from flwr_cardio.plugin.policy import Policy
from flwr_cardio.runtime.local_engine import LocalGrid
from flwr_cardio.settings import Settings

ALONE = {"sites": 1, "quorum": 1, "folds": 1, "rounds": 1, "unet.rounds": 1, "encryption": "none", "dp.colluders": 0}


def rehearse(settings: Settings, data: SiteData, scratch: Path) -> None:
    """Raises what the run would, in full."""
    with tempfile.TemporaryDirectory(dir=scratch) as out:
        settings = settings.replace({**ALONE, "out": out})
        # The site is as strict with its data as in a real run. Only the protocol around it is simulated.
        host = Host(Mode.DEPLOYED, Policy.simulated(1, keeps_results=False), 0, Path(out))
        site, grid = build_site(settings, [data], host, ledger=lambda: None), LocalGrid(client_app.app, 1, {})
        with hosting() as failures, client_app.serving(lambda: site):
            try:
                members = Membership(grid, settings.encryption, settings.paillier_bits, settings.timeout)
                members.found(1, everyone=True)
                Conductor(settings, members, RunProgress()).run()
            except FederationError as error:
                raise (failures[-1] if failures else error) from None
