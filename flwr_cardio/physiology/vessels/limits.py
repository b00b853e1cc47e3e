"""Refusing a setting that no patient has."""

from flwr_cardio.errors import SettingsError

ANATOMIES = 12_000
"""On which a surrogate is trained, by default."""
VALIDATION = "Checked against physics only, not against patients. Do not use it to diagnose or treat anyone."


def check_range(name: str, value: float | None, least: float, most: float, unit: str) -> None:
    if value is not None and not least <= value <= most:
        raise SettingsError(f"The {name} must be from {least:g} to {most:g} {unit}, not {value:g}. Check its unit.")
