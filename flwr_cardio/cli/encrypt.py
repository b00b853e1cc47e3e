"""Commands that store and send studies encrypted."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import flwr_cardio
from flwr_cardio.cli.options import (
    LabelMapText,
    Labels,
    MasksFolder,
    SpacingText,
    Studies,
)
from flwr_cardio.errors import DataError
from flwr_cardio.progress import log

if TYPE_CHECKING:
    from flwr_cardio.data.encrypted import Converted

Key = Annotated[Path, typer.Option(metavar="FILE", help="Your own private key, from `keygen`.")]


def keygen(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The private key to write, as hospital.key.")],
) -> None:
    """Make a key pair for `encrypt` and `decrypt`, and print its fingerprint."""
    from flwr_cardio.crypto.studies.key_files import public_key_path

    print(flwr_cardio.keygen(file).fingerprint)
    log.info("Hand out %s. Back up %s and never share it: nothing else decrypts.", public_key_path(file), file)


def encrypt(
    path: Studies,
    key: Key,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where to write a file of a random name for each study.")],
    to: Annotated[Path | None, typer.Option(metavar="FILE", help="The recipient's public key. Default: yours.")] = None,
    headroom: Annotated[
        int | None, typer.Option(metavar="BITS", help="Spare bits for computing on it; 0 halves the size. Default: 8.")
    ] = None,
    labels: Labels = None,
    masks: MasksFolder = None,
    label_map: LabelMapText = "",
    spacing: SpacingText = "",
) -> None:
    """Encrypt and sign each study, with its id, label and masks. Prints which file holds which study."""
    from flwr_cardio.crypto.studies.pixels import HEADROOM

    options = flwr_cardio.ReadingOptions.parse(labels, masks, label_map, spacing)
    bits = HEADROOM if headroom is None else headroom
    _report(flwr_cardio.encrypt(path, out, key=key, recipient=to, headroom=bits, options=options), "encrypted")
    holder = f"the private key that belongs to {to}" if to else key
    log.info("Only %s decrypts. Keep the originals: each file holds a cine as read, not the whole export.", holder)


def decrypt(
    path: Annotated[Path, typer.Argument(metavar="PATH", help="An encrypted study, or a folder of them.")],
    key: Key,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where to write a new folder for each study.")],
    sender: Annotated[
        Path | None, typer.Option("--from", metavar="FILE", help="The sender's public key. Default: yours.")
    ] = None,
) -> None:
    """Check each file's signature, and decrypt it to a folder that every other command reads."""
    _report(flwr_cardio.decrypt(path, out, key=key, sender=sender), "decrypted")


def _report(done: "Converted", verb: str) -> None:
    """Any failure fails the command, since the next step may be to delete the originals."""
    for name, path in done.written.items():
        print(name, path, sep="\t")
    if done.failed:
        reasons = "".join(f"\n  {item.path}: {item.reason}" for item in done.failed)
        raise DataError(f"Not {verb}:{reasons}")
