"""Export what a client of `serve` needs of a model."""

from pathlib import Path

from flwr_cardio.errors import OutputError, writing
from flwr_cardio.files import write_atomically
from flwr_cardio.inference.served import ServedModel
from flwr_cardio.models.files import FINGERPRINT_NAME, MODEL_CARD_NAME, fingerprint_lines, is_table_model, model_folder
from flwr_cardio.models.folder import Preprocessing
from flwr_cardio.models.segmenters import FIRST_UNET
from flwr_cardio.models.table import TableModel
from flwr_cardio.progress import log


def export(model: Path, out: Path) -> None:
    """Write what a client of `serve` needs of a model: its preprocessing, without the diagnostic weights.

    Args:
        model: The model folder that a training run wrote.
        out: A new folder.

    Raises:
        CardioError: The model cannot be served, or `out` is not empty or cannot be written.

    Examples:
        >>> export(Path("run/model"), Path("for-clients"))
    """
    out = out.expanduser()
    fingerprint = ServedModel.load(model).description.fingerprint
    with writing(out, "--out"):
        if out.exists() and any(out.iterdir()):
            raise OutputError(f"{out} is not empty. Give `--out` a new folder.")
        if is_table_model(model):
            TableModel.load(model).save(out, layers=False)
        else:
            preprocessing = Preprocessing.load(model)
            preprocessing.save(out)
            if preprocessing.card.segmenter in ("unet", FIRST_UNET):
                log.warning("It holds a segmenter that was trained on patients. Share it only with those who may.")
        for card in model_folder(model).glob(MODEL_CARD_NAME):
            write_atomically(out / card.name, card.read_bytes())
        write_atomically(out / FINGERPRINT_NAME, "\n".join([*fingerprint_lines(out, fingerprint), ""]).encode())
