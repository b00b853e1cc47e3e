"""Where the service listens and how its client reaches it."""

import ipaddress
import re
from dataclasses import dataclass
from pathlib import Path

from flwr_cardio.errors import SettingsError

SHORTEST_TOKEN = 16


@dataclass(frozen=True, kw_only=True)
class ServiceOptions:
    """Where `serve` listens, and its limits. Any address but loopback needs a certificate, its key and a token."""

    host: str = "127.0.0.1"
    port: int = 8000
    """0 takes any that is free."""
    certificate: Path | None = None
    key: Path | None = None
    token_file: Path | None = None
    workers: int = 1
    max_requests: int = 16
    """Being read, waiting or at work."""
    max_keys: int = 8
    """Clients whose evaluation keys each worker keeps."""


@dataclass(frozen=True)
class Server:
    """A running inference service, as its client reaches it."""

    url: str
    token_file: Path | None = None
    ca_file: Path | None = None
    """The certificate to trust, in place of the system's."""


def is_loopback(host: str) -> bool:
    """Names are not resolved: only `localhost` is known to stay on this machine."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def read_token(path: Path) -> str:
    remedy = f"Make one with `openssl rand -hex 32 > {path}`, and give the service and its clients the same."
    try:
        token = path.expanduser().read_text("utf-8-sig", errors="replace").strip()
    except OSError as error:
        raise SettingsError(f"Cannot read the token in {path}: {error.strerror}. {remedy}") from error
    if not re.fullmatch(f"[!-~]{{{SHORTEST_TOKEN},1024}}", token):
        raise SettingsError(f"{path} must hold one word of at least {SHORTEST_TOKEN} ASCII characters. {remedy}")
    return token
