"""The fixed codes in which a site tells the coordinator whether it is ready for a run."""

from enum import Enum

READINESS_QUERY = "query.ready"
READINESS_RECORD = "readiness"


class Readiness(Enum):
    """Only the name leaves the site. `site check` there gives the details."""

    READY = "It can take part in this plan."
    OFFLINE = "It is not connected. Ask it to run `site start`, and `site check` if that is running."
    NO_ANSWER = "It did not answer in time. Its first check measures every study, so try again or raise `--timeout`."
    OTHER_VERSION = "Its service runs an earlier version of flwr-cardio. Ask it to upgrade and restart."
    OTHER_PLAN = "It has not approved this plan, or must do so again after a change. Ask it to run `site approve`."
    FOLDER = "Its keys or its audit log are damaged or unprotected. Ask it to run `site check`."
    DISK = "It has too little room on its disk, or cannot write there."
    BUDGET = "Its privacy budget does not cover a run of this plan, or its ledger is missing."
    DATA = "Its data does not fit the plan. Ask it to run `site check`."
    REHEARSAL = "A trial of the plan on its own data failed. Ask it to run `site check`."
