"""The one thing that a site approves: the server, the roster, the code, and every setting that a run may have."""

import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Literal

from pydantic import Field

from flwr_cardio import __version__
from flwr_cardio.crypto.sum.fixed_point import MAX_SITES
from flwr_cardio.crypto.wire import WireModel
from flwr_cardio.data.site_data import Codebook
from flwr_cardio.data.tables.schema import Schema
from flwr_cardio.deployment.documents import fingerprint_of
from flwr_cardio.deployment.earlier_models import DIGEST
from flwr_cardio.deployment.roster import Demands, Name, RosterEntry, check_roster, is_member
from flwr_cardio.errors import DeploymentError, UnapprovedRunError
from flwr_cardio.settings import PATH_KEYS, Settings, Value, parse_settings
from flwr_cardio.tasks.registry import declare

Address = Annotated[str, Field(pattern=r"^([A-Za-z0-9][A-Za-z0-9.-]*|\[[0-9A-Fa-f:]+\]):[1-9][0-9]{0,4}$")]

RESUME = "resume"
# The fingerprint of the plan that the coordinator means to run. Two plans can have the same settings.
PLAN = "plan"
# A coordinator that is a member learns the sum of the other sites in each sum, so these must be enough to hide each.
OTHERS_THAN_COORDINATOR = 3
# What a run config holds beside the plan's settings.
SERVERS_OWN = ("timeout", RESUME, PLAN)
SYNTHETIC_SIZES = ("data.patients", "table.rows")
# Each site's own business, or a simulation's.
NOT_PLANNED = (
    *(key for key in PATH_KEYS if key != "init"),
    *SYNTHETIC_SIZES,
    *("data.dirichlet_alpha", "data.label_map", "data.spacing", "data.site", "dp.budget"),
    *("sites", "split", "dropout", "engine"),
)
ALWAYS_STATED = frozenset(
    ("task", "segmenter", "encryption", "paillier_bits", "value_range", "anonymity.k", "dp.epsilon", "dp.secure")
)
# Protection, the split and the preprocessing are never left to the server.
NEVER_RANGED = re.compile(r"quorum|paillier_bits|value_range|folds|dp\.(delta|colluders)|(anonymity|data|imaging)\..*")
RETIRED_UNET = (
    "When the plan was written, `segmenter=unet` trained a new network. It now fine-tunes the built-in one, with other "
    "`unet` settings. Give `consortium plan` the classes and settings again."
)


class Plan(WireModel):
    format: Literal[1, 2] = 2
    """Format 1 is older than the built-in segmenter."""
    version: str = __version__
    coordinator: Name
    address: Address
    authority: str
    """The certificate, in PEM, of the authority that vouches for the server."""
    members: Annotated[tuple[RosterEntry, ...], Field(max_length=MAX_SITES)]
    quorum: int
    """The fewest sites in any sum. It is the same for all, so no site meets a sum that is too small for it alone."""
    app: Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
    """The SHA-256 of the Flower App Bundle."""
    own_app: bool = False
    """Whether that is the consortium's own code, and not the thin app that calls the installed package."""
    classes: tuple[str, ...] = ()
    table: Schema | None = None
    sheet: Schema | None = None
    """For cine studies: the outcome and the covariates, where there is more to say than the classes."""
    settings: dict[str, Value]
    ranges: dict[str, tuple[float, float]] = Field(default={})

    @property
    def fingerprint(self) -> str:
        """Of the fields that its file holds, so that those which later versions add leave it as it was."""
        return fingerprint_of(self.model_dump_json(exclude_unset=True).encode())

    @property
    def study_settings(self) -> dict[str, Value]:
        """`settings`, in the words that have their meaning today."""
        meant_kmeans = self.format == 1 and self.settings["segmenter"] == "auto" and not self.table
        return self.settings | ({"segmenter": "kmeans"} if meant_kmeans else {})

    @property
    def codebook(self) -> Codebook:
        return Codebook(self.classes, self.table, self.sheet)

    @property
    def init(self) -> str:
        """The digest of the model to start from, if there is one."""
        return "" if self.own_app else str(self.settings.get("init", ""))

    @property
    def is_private(self) -> bool:
        return not self.own_app and bool(self.settings["dp.epsilon"])

    @property
    def releases_totals(self) -> bool:
        return all(member.demands.release_totals for member in self.members)

    @property
    def coordinator_is_member(self) -> bool:
        return is_member(self.coordinator, self.members)

    @property
    def allows_absent_sites(self) -> bool:
        return self.quorum < len(self.members)

    def check(self) -> None:
        """Sites run this too, since the coordinator may have written the file by other means."""
        if self.version != __version__:
            raise DeploymentError(
                f"The plan is for another version of flwr-cardio than {__version__}. Install that one, or have the "
                "coordinator write the same study for this one with `consortium plan`."
            )
        check_roster(self.members)
        problems = [*self._faults(), *([] if self.own_app else self._faults_of_study())]
        for member in () if problems else self.members:
            problems += [f"For {member.name}, {objection}" for objection in self.objections(member.demands)]
        if problems:
            raise DeploymentError("\n  ".join(["The plan cannot be used.", *problems]))

    def objections(self, demands: Demands) -> Iterator[str]:
        if self.quorum < demands.min_contributors:
            yield f"every sum needs at least {demands.min_contributors} sites, but the quorum is {self.quorum}."
        if self.allows_absent_sites and not demands.allow_absent_sites:
            yield (
                f"every sum needs all {len(self.members)} sites, since a lower quorum lets the server and one member "
                "isolate a site's update. Leave out `quorum`, or have the site set `allow_absent_sites`."
            )
        few_others = self.quorum - 1 < OTHERS_THAN_COORDINATOR
        if self.coordinator_is_member and few_others and not demands.accept_member_coordinator:
            yield (
                f"a member may coordinate only if each sum holds {OTHERS_THAN_COORDINATOR} other sites, so the quorum "
                f"must be at least {OTHERS_THAN_COORDINATOR + 1}. Add sites, or have a third party coordinate."
            )
        if demands.budget is not None and not self.is_private:
            remedy = "which cannot be enforced in your own app" if self.own_app else "so set `dp.epsilon`"
            yield f"there is a privacy budget, {remedy}."
        elif demands.budget is not None and (least := self._bounds("dp.epsilon")[0]) > demands.budget:
            yield f"`dp.epsilon` is {least:g}, which is more than the whole budget of {demands.budget:g}."
        if not self.own_app and int(self.settings["anonymity.k"]) < demands.min_k:
            yield f"`anonymity.k` must be at least {demands.min_k}."

    def choices(self, run_config: Mapping[str, object]) -> dict[str, Value]:
        """The values that a run gives the ranged settings. Any other departure from the plan is refused."""
        free = () if self.own_app else SERVERS_OWN
        if free and run_config.get(PLAN, self.fingerprint) != self.fingerprint:
            raise UnapprovedRunError(f"The coordinator runs another plan than {self.fingerprint}. Ask it for that one.")
        chosen: dict[str, Value] = {}
        for key in sorted({*run_config, *self.settings}.difference(free)):
            value, planned = run_config.get(key), self.settings.get(key)
            if key in self.ranges:
                low, high = self.ranges[key]
                if not (
                    isinstance(value, int | float) and type(value) in (int, type(planned)) and low <= value <= high
                ):
                    raise UnapprovedRunError(f"The plan allows `{key}` from {low:g} to {high:g}, not {value!r}.")
                chosen[key] = float(value) if isinstance(planned, float) else value
            elif value != planned:
                fixed = f"has no `{key}`" if planned is None else f"fixes `{key}` at {planned!r}"
                raise UnapprovedRunError(f"The plan {fixed}, so a run cannot set it to {value!r}.")
        return chosen

    def _bounds(self, key: str) -> tuple[float, float]:
        return self.ranges.get(key) or (float(self.settings[key]),) * 2

    def _faults(self) -> Iterator[str]:
        if not 2 <= self.quorum <= len(self.members):
            yield f"The quorum is {self.quorum}, and must be from 2 to the number of sites, {len(self.members)}."
        for key, (low, high) in self.ranges.items():
            value = self.settings.get(key)
            if isinstance(value, bool | str | None) or (not self.own_app and NEVER_RANGED.fullmatch(key)):
                yield f"`{key}` cannot have a range. Give it one value."
            elif not low <= value <= high:
                yield f"`{key}` is {value}, outside its range from {low:g} to {high:g}. Set it within that."

    def _faults_of_study(self) -> Iterator[str]:
        settings = parse_settings(self.settings)
        planned = plannable(settings) | {key: value for key, value in self.settings.items() if key in SYNTHETIC_SIZES}
        # A plan lacks the settings that were added since it was written. They keep their defaults.
        if not self.settings.keys() >= ALWAYS_STATED or not self.settings.items() <= planned.items():
            yield "It leaves out a setting, or holds one that is a site's own, such as a path."
        if settings.init and not DIGEST.fullmatch(settings.init):
            yield "`init` must be a model's digest, and no path."
        if self.format == 1 and settings.segmenter == "unet":
            yield RETIRED_UNET
        if settings.encryption == "none":
            yield "Deployed sites take part only in encrypted runs. Set `encryption` to `ckks`, `masks` or `paillier`."
        if settings.quorum != self.quorum or settings.data.split_seed < 0:
            yield "It must fix `quorum` and `data.split_seed`."
        if settings.dp.epsilon and not settings.dp.secure:
            yield "Noise that follows from `seed` hides nothing. Leave out `dp.secure=false`."
        if settings.dp.colluders and not settings.dp.colluders + 1 < len(self.members) == self.quorum:
            yield "Shared noise needs every site in every sum, and at least two more sites than `dp.colluders`."
        if "dp.epsilon" in self.ranges and self.ranges["dp.epsilon"][0] <= 0:
            yield "The range of `dp.epsilon` must start above 0, which means no DP."
        yield from declare(settings).reader.faults(self.codebook)


def plannable(settings: Settings) -> dict[str, Value]:
    """What a plan holds of these settings. The rest keeps its default in every run config."""
    defaults = Settings().flatten()
    values = {key: defaults[key] if key in NOT_PLANNED else value for key, value in settings.flatten().items()}
    return {key: value for key, value in values.items() if key not in ("engine", *SERVERS_OWN)}
