"""Store and send studies under packed Paillier."""

from pathlib import Path

from flwr_cardio.crypto.studies.key_files import read_private_key, read_public_key
from flwr_cardio.crypto.studies.pixels import HEADROOM, MAX_HEADROOM
from flwr_cardio.data.cohort import open_cohort, warn_of_cohort
from flwr_cardio.data.encrypted import Converted, decrypt_files, encrypt_cohort
from flwr_cardio.data.readers.options import ReadingOptions
from flwr_cardio.errors import OutputError, SettingsError


def encrypt(
    path: Path,
    out: Path,
    *,
    key: Path,
    recipient: Path | None = None,
    headroom: int = HEADROOM,
    options: ReadingOptions | None = None,
) -> Converted:
    """Encrypt and sign each study, with its id, label and masks.

    Args:
        path: A study, or a folder of studies.
        out: The folder in which each study gets a file of a random name.
        key: Your private key, from `keygen`, which signs.
        recipient: The public key of whoever may decrypt. By default, your own.
        headroom: Spare bits for computing on the encrypted pixels. 0 halves the size.
        options: How to read the studies.

    Returns:
        The file of each study, and the studies that failed.

    Raises:
        CardioError: A key or `path` cannot be used, or `out` cannot be written.

    Examples:
        >>> encrypt(Path("studies"), Path("outbox"), key=Path("north.key"), recipient=Path("south.pub")).failed
    """
    if not 0 <= headroom <= MAX_HEADROOM:
        raise SettingsError(f"The headroom is from 0 to {MAX_HEADROOM} bits, not {headroom}.")
    sender, public = read_private_key(key), read_public_key(recipient or key)
    out = out.expanduser().resolve()
    if key.expanduser().resolve().is_relative_to(out):
        raise OutputError(
            f"The private key would leave with the files in {out}. Give an `--out` that does not hold it."
        )
    cohort = open_cohort(path, options, any_view=True)
    warn_of_cohort(cohort)
    return encrypt_cohort(cohort, out, sender, public, headroom)


def decrypt(path: Path, out: Path, *, key: Path, sender: Path | None = None) -> Converted:
    """Check each encrypted study's signature, and decrypt it.

    Args:
        path: A file that `encrypt` wrote, or a folder of them.
        out: The folder in which each study gets a new folder.
        key: Your private key.
        sender: The public key of whoever signed. By default, your own.

    Returns:
        The folder of each file, and the files that failed.

    Raises:
        CardioError: A key or `path` cannot be used, or `out` cannot be written.

    Examples:
        >>> decrypt(Path("outbox"), Path("received"), key=Path("south.key"), sender=Path("north.pub")).written
    """
    return decrypt_files(path.expanduser(), out.expanduser(), read_private_key(key), read_public_key(sender or key))
