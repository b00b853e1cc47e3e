"""The `serve` and `export` commands, and the options by which others reach a service."""

from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

import flwr_cardio
from flwr_cardio.errors import SettingsError
from flwr_cardio.inference.options import Server, ServiceOptions

WholeModel = Annotated[Path, typer.Option(metavar="DIR", help="The model folder that a training run wrote.")]
ServerUrl = Annotated[
    str | None, typer.Option("--server", metavar="URL", help="Let `flwr-cardio serve` apply the model, encrypted.")
]
TokenFile = Annotated[
    Path | None, typer.Option("--token-file", metavar="FILE", help="Holds the token that the service's clients show.")
]
CaFile = Annotated[
    Path | None, typer.Option("--ca-file", metavar="FILE", help="The service's certificate or its authority's, in PEM.")
]


def parse_server(url: str | None, token_file: Path | None, ca_file: Path | None) -> Server | None:
    if url is None and (token_file or ca_file):
        raise SettingsError("`--token-file` and `--ca-file` are for a service. Give its URL as `--server`.")
    return None if url is None else Server(url, token_file, ca_file)


def serve(
    model: WholeModel,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="Any but loopback needs TLS and a token.")
    ] = ServiceOptions.host,
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="0: any free one.")] = ServiceOptions.port,
    certificate: Annotated[Path | None, typer.Option(metavar="FILE", help="For TLS, in PEM.")] = None,
    key: Annotated[Path | None, typer.Option(metavar="FILE", help="The certificate's private key.")] = None,
    token_file: TokenFile = None,
    workers: Annotated[
        int, typer.Option(min=1, max=64, metavar="N", help="Processes that compute, one core each.")
    ] = ServiceOptions.workers,
    max_requests: Annotated[
        int, typer.Option(min=1, metavar="N", help="Requests in hand at once; others are told to wait.")
    ] = ServiceOptions.max_requests,
    max_keys: Annotated[
        int, typer.Option(min=1, metavar="N", help="Clients whose evaluation keys each worker keeps.")
    ] = ServiceOptions.max_keys,
) -> None:
    """Apply a model to encrypted studies or rows, for `predict --server`. Prints its URL when it is ready."""
    options = ServiceOptions(
        host=host,
        port=port,
        certificate=certificate,
        key=key,
        token_file=token_file,
        workers=workers,
        max_requests=max_requests,
        max_keys=max_keys,
    )
    with suppress(KeyboardInterrupt):
        flwr_cardio.serve(model, options, partial(print, flush=True))


def export(model: WholeModel, out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder.")]) -> None:
    """Write the part of a model that `predict --server` needs: its preprocessing, without the diagnostic weights."""
    flwr_cardio.export(model, out)
    print(out)
