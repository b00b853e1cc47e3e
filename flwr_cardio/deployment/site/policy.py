"""A site's policy file, which its own staff write and nothing from the server can change."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import tomli_w
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from flwr_cardio.deployment.documents import problems_of
from flwr_cardio.deployment.roster import NAME_RULE, Demands, Name
from flwr_cardio.errors import DeploymentError

BUDGET_RULE = 'The policy must state `budget`: an epsilon above 0 for all runs together, or "none".'
PROXY_RULE = "Write `proxy` as http://HOST:PORT, or as http://USER:PASSWORD@HOST:PORT."


class _Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class OwnData(_Section):
    """As the `data.` settings of the same names."""

    path: Annotated[str, Field(min_length=1)]
    labels: str = ""
    masks: str = ""
    label_map: str = ""
    spacing: str = ""


class SitePolicy(_Section):
    format: Literal[1] = 1
    name: Name = Field(description="How the other members know this site.")
    budget: Annotated[float, Field(gt=0, strict=True)] | Literal["none"] = Field(
        description='The epsilon that all runs together may spend, or "none" to take part without DP.'
    )
    delta: float = Field(default=1e-5, gt=0, lt=1, description="The delta at which the budget is counted.")
    colluders: Annotated[int, Field(ge=1, strict=True)] | Literal["all"] = Field(
        default="all",
        description="How many other hospitals might side with the server. The budget is counted against that many, and "
        "a number lets a plan share DP's noise among the rest.",
    )
    min_contributors: int = Field(
        default=3, ge=2, description="The fewest sites in a sum. With 2, each can work out the other's update."
    )
    min_k: int = Field(
        default=5, ge=0, description="The least `anonymity.k` that a plan may have. A run with DP does not use it."
    )
    release_totals: bool = Field(
        default=False, description="Let the server see a run's final pooled scores, if every site's policy does."
    )
    accept_member_coordinator: bool = Field(
        default=False, description="Accept a member as coordinator even where a sum holds fewer than three other sites."
    )
    allow_absent_sites: bool = Field(
        default=False,
        description="Accept a quorum below the roster. The server and a member can then read this site's update.",
    )
    proxy: str = Field(
        default="",
        pattern=r"^(https?://\S+)?$",
        description="The web proxy through which to reach the server, as http://[USER:PASSWORD@]HOST:PORT.",
    )
    data: OwnData = Field(description="Read at this site only. Relative paths start at this file's folder.")

    @classmethod
    def parse(cls, values: Mapping[str, Any], source: str) -> Self:
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            rules = {"budget": BUDGET_RULE, "name": NAME_RULE, "proxy": PROXY_RULE}
            problems = zip(error.errors(), problems_of(error), strict=True)
            lines = dict.fromkeys(rules.get(str(each["loc"][0]), f"{text}.") for each, text in problems)
            raise DeploymentError(f"Correct {source}. {' '.join(lines)}") from error

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            return cls.parse(tomllib.loads(path.read_text(encoding="utf-8-sig")), str(path))
        except (OSError, ValueError) as error:
            raise DeploymentError(f"{path} must be a readable TOML file in UTF-8: {error}") from error

    def to_toml(self) -> str:
        notes = {name: field.description for name, field in type(self).model_fields.items()}
        entries = ((notes[name], tomli_w.dumps({name: value})) for name, value in self.model_dump().items())
        return "\n".join(f"# {note}\n{entry}" if note else entry for note, entry in entries)

    @property
    def most_colluders(self) -> int:
        """As `dp.colluders` counts them."""
        return 0 if self.colluders == "all" else self.colluders

    def accepts_colluders(self, assumed: int) -> bool:
        """Whether a plan with this `dp.colluders` guards against as many as the policy does."""
        return not assumed or 0 < self.most_colluders <= assumed

    @property
    def demands(self) -> Demands:
        shared = self.model_dump(include=set(Demands.model_fields))
        return Demands.model_validate(shared | {"budget": None if self.budget == "none" else self.budget})
