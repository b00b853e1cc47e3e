"""What reading leaves in doubt reaches the decision, and no option of `predict` is ignored."""

import shutil
from pathlib import Path

import nibabel
import numpy as np
import pytest
from typer.testing import CliRunner

from flwr_cardio.api.predict import predict
from flwr_cardio.api.segment import segment
from flwr_cardio.cli.main import app
from flwr_cardio.data.readers.contours import FOREIGN
from flwr_cardio.data.readers.options import ReadingOptions
from flwr_cardio.data.readers.views import ASSUMED
from flwr_cardio.errors import SettingsError
from tools.support.exports import cine_datasets, save

STORED = Path(__file__).parents[1] / "formats/0.1.0"
CINE = STORED / "inputs/study/patient001/patient001_4d.nii.gz"
MODEL = STORED / "models/kmeans"


@pytest.mark.parametrize("description", ["", "SAX"])
def test_a_transverse_stack_is_referred_unless_it_is_named_short_axis(tmp_path, description):
    image = nibabel.load(CINE)
    pixels, sizes = np.asarray(image.dataobj).T.clip(0).astype(np.uint16), image.header["pixdim"][1:4].tolist()
    transverse = {"orientation": (1, 0, 0, 0, 1, 0), "spacing": sizes, "SeriesDescription": description}
    save(cine_datasets(pixels, **transverse), tmp_path)
    (answer,) = predict(tmp_path, MODEL)
    assert (answer.decision == "refer" and ASSUMED in answer.reason) == (not description)


def test_a_mask_of_a_namesake_is_not_believed(tmp_path):
    file, options = Path(shutil.copy(CINE, tmp_path / "cine.nii.gz")), ReadingOptions(masks=tmp_path / "masks")
    segment(file, options.masks, segmenter="kmeans")
    assert FOREIGN not in predict(file, MODEL, options)[0].warnings
    image = nibabel.load(CINE)
    nibabel.Nifti1Image(np.asarray(image.dataobj)[::-1], image.affine).to_filename(file)
    (answer,) = predict(file, MODEL, options)
    assert (answer.decision, FOREIGN in answer.reason) == ("refer", True)


def test_options_for_cines_are_refused_with_a_table():
    arguments = [STORED / "inputs/clinic.csv", "--model", STORED / "models/logistic", "--spacing", "1x1x8"]
    with pytest.raises(SettingsError, match="for cine studies"):
        CliRunner().invoke(app, ["predict", *map(str, arguments)], catch_exceptions=False)
