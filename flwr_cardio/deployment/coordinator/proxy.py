"""Caddy in front of the SuperLink. Flower's Control API has no authentication, so only the sites' calls get through."""

import ipaddress
import json
import shutil
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from flwr_cardio.deployment import documents
from flwr_cardio.deployment.coordinator.folder import ConsortiumFolder, Roster
from flwr_cardio.errors import DeploymentError
from flwr_cardio.runtime.processes import LOOPBACK, Child, running, search_path

# Flower sends arrays in pieces of 5 MiB.
MAX_REQUEST_BYTES = 2**25


def find_caddy() -> str:
    if program := shutil.which("caddy", path=search_path()):
        return program
    raise DeploymentError(
        "The reverse proxy, Caddy, is not on the PATH. Install it with `apt install caddy` or "
        "`conda install -c conda-forge caddy`."
    )


def listening_point(roster: Roster, listen: str) -> tuple[str, int]:
    """By default the address's port, on every interface unless the address itself is on loopback."""
    if not listen:
        try:
            return roster.host if ipaddress.ip_address(roster.host).is_loopback else "", roster.port
        except ValueError:
            return LOOPBACK if roster.host == "localhost" else "", roster.port
    host, _, port = listen.rpartition(":")
    if not (port.isdecimal() and 0 < int(port) < 2**16):
        raise DeploymentError(f"`{listen}` is no place to listen. Give HOST:PORT, or :PORT for every interface.")
    return host.strip("[]"), int(port)


def check_free(host: str, port: int) -> None:
    """Caddy would share a port with another Caddy, which would then get half of the sites' calls."""
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        raise DeploymentError(
            f"Cannot listen on {host}:{port} ({error.strerror}). Free it, or use `--listen`."
        ) from error


@contextmanager
def proxy(folder: ConsortiumFolder, host: str, port: int, link_port: int) -> Iterator[Child]:
    config, listen = folder.service / "caddy.json", f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    documents.save(config, json.dumps(_config(folder, listen, link_port), indent=1).encode())
    own = dict.fromkeys(("XDG_CONFIG_HOME", "XDG_DATA_HOME"), str(folder.service))
    # The only authority that Caddy then trusts. Its own options for that differ from release to release.
    own |= {"SSL_CERT_FILE": str(folder.authority_file), "SSL_CERT_DIR": str(folder.service / "no-other-authority")}
    with running("proxy", [find_caddy(), "run", "--config", config], folder.service, own) as child:
        child.wait_for_port(port, host or LOOPBACK)
        yield child


def _config(folder: ConsortiumFolder, listen: str, link_port: int) -> dict[str, Any]:
    to_superlink = [
        {"handler": "request_body", "max_size": MAX_REQUEST_BYTES},
        # The path is written anew, so that the SuperLink cannot read it otherwise than the proxy did.
        {"handler": "rewrite", "uri": "/v1/fleet/{http.regexp.call.1}"},
        {
            "handler": "reverse_proxy",
            "upstreams": [{"dial": f"{LOOPBACK}:{link_port}"}],
            "transport": {
                "protocol": "http",
                "tls": {"server_name": LOOPBACK},
                # The SuperLink hangs up after 5 s.
                "keep_alive": {"idle_timeout": "4s"},
            },
        },
    ]
    fleet = {"method": ["POST"], "path_regexp": {"name": "call", "pattern": "^/v1/fleet/([a-z-]+)$"}}
    server = {
        "listen": [listen],
        "protocols": ["h1"],
        "read_header_timeout": "30s",
        "automatic_https": {"disable": True},
        "tls_connection_policies": [{"certificate_selection": {"any_tag": ["own"]}, "protocol_min": "tls1.3"}],
        "routes": [
            {"match": [fleet], "handle": to_superlink, "terminal": True},
            {"handle": [{"handler": "static_response", "status_code": 403}]},
        ],
    }
    own = {"certificate": str(folder.certificate_file), "key": str(folder.server_key_file), "tags": ["own"]}
    return {
        "admin": {"disabled": True, "config": {"persist": False}},
        "apps": {
            "tls": {"certificates": {"load_files": [own]}, "disable_ocsp_stapling": True},
            "http": {"grace_period": "1s", "servers": {"sites": server}},
        },
    }
