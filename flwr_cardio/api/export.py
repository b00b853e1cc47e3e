"""Export what a client of `serve` needs of a model."""

from pathlib import Path

from flwr_cardio.errors import OutputError
from flwr_cardio.files import write_atomically
from flwr_cardio.inference.served import ServedModel
from flwr_cardio.models.files import FINGERPRINT_NAME, fingerprint_lines, is_table_model
from flwr_cardio.models.folder import Preprocessing
from flwr_cardio.models.segmenters import FIRST_UNET
from flwr_cardio.models.table import TableModel
from flwr_cardio.progress import log


def export(model: Path, out: Path) -> None:
    """Writes the model's preprocessing part, without its diagnostic weights, to a new folder."""
    out = out.expanduser()
    fingerprint = ServedModel.load(model).description.fingerprint
    try:
        if out.exists() and any(out.iterdir()):
            raise OutputError(f"{out} is not empty. Give `--out` a new folder.")
        if is_table_model(model):
            TableModel.load(model).save(out, layers=False)
        else:
            preprocessing = Preprocessing.load(model)
            preprocessing.save(out)
            if preprocessing.card.segmenter in ("unet", FIRST_UNET):
                log.warning("It holds a segmenter that was trained on patients. Share it only with those who may.")
        write_atomically(out / FINGERPRINT_NAME, "\n".join([*fingerprint_lines(out, fingerprint), ""]).encode())
    except OSError as error:
        raise OutputError(f"Cannot write to {out}: {error.strerror}. Give `--out` a new, writable folder.") from error
