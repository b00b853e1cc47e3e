"""What the readers find, before labels are attached."""

from dataclasses import dataclass, field

from flwr_cardio.data.study import Case, Skipped


@dataclass(frozen=True)
class Found:
    case: Case
    paths: tuple[str, ...]
    """Its image files, duplicates included."""
    aliases: tuple[str, ...] = ()
    """Other names by which a sheet or a mask may know it."""
    named_by_folder: bool = False
    """Whether only its folder names it, so that a namesake may be another person."""


@dataclass
class Findings:
    found: list[Found] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    """What may have been a study, or part of one."""
    set_aside: list[Skipped] = field(default_factory=list)
    """What is no short-axis cine."""
    warnings: list[str] = field(default_factory=list)
