"""The last summed model of a run that cannot go on, such as one that an earlier version began."""

import json
from pathlib import Path

from flwr.app import RecordDict

from flwr_cardio.crypto.sum.packing import Arrays, Manifest, unpack
from flwr_cardio.crypto.sum.summation import EncryptedVector, SiteKey
from flwr_cardio.deployment.site.folder import SiteFolder
from flwr_cardio.deployment.site.runs import SiteRun
from flwr_cardio.errors import DeploymentError, ProtocolError
from flwr_cardio.federation.update import DIGEST, read_mean
from flwr_cardio.plugin.final_model import save_arrays
from flwr_cardio.plugin.inbox import Inbox
from flwr_cardio.plugin.records import to_arrays, to_record
from flwr_cardio.plugin.session_state import SessionState

# Where version 0.1.0 kept a site's key, and the array by which it told a model's stage and round.
OLD_SESSION = "flwr-cardio.memory"
OLD_PLACE = "flwr-cardio.place"


def recover(folder: SiteFolder, run: str, out: Path, checkpoint: Path | None) -> None:
    if out.exists():
        raise DeploymentError(f"{out} exists. Give a new file.")
    state = SiteRun(folder.runs, run).load(any_version=True)
    model = dict(_open_checkpoint(checkpoint, state) if checkpoint else to_arrays(Inbox(state).model))
    if not model:
        raise DeploymentError(f"This site holds no model of run {run}. `site status` lists its runs.")
    model.pop(OLD_PLACE, None)
    save_arrays(to_record(read_mean(model).model if DIGEST in model else model), out)


def _open_checkpoint(checkpoint: Path, state: RecordDict) -> Arrays:
    """The coordinator's model may be a round ahead of the site's."""
    if (key := _key_in(state)) is None:
        raise DeploymentError("This site holds no key of that run. Leave out `--checkpoint` for its own last model.")
    try:
        index = json.loads((checkpoint / "checkpoint.json").read_bytes())
        number = int(index.get("coordinator", index)["model"])
        total = EncryptedVector.from_bytes((checkpoint / f"{number}.sum").read_bytes())
        values = key.model_copy(update={"last_opened": 0}).open(total)
    except (OSError, ValueError, KeyError, TypeError, AttributeError, ProtocolError) as error:
        raise DeploymentError(f"{checkpoint} holds no model of that run. Give the coordinator's runs/RUN.") from error
    return unpack(Manifest.from_bytes(total.manifest), values, key.sites, len(total.header.contributors)).model


def _key_in(state: RecordDict) -> SiteKey | None:
    if OLD_SESSION not in state:
        return SessionState.load(state).key
    key = json.loads(state.config_records[OLD_SESSION]["json"])["key"]  # type: ignore[arg-type]
    if key is None:
        return None
    kept = {name: value for name, value in key.items() if name in SiteKey.model_fields}
    return SiteKey.from_bytes(json.dumps(kept | {"masking_secret": "", "masking_keys": []}).encode())
