import numpy as np
import PIL.Image
import pytest

from flwr_cardio.data.cohort import open_cohort
from flwr_cardio.data.readers.options import ReadingOptions
from flwr_cardio.errors import DataError

SPACED = ReadingOptions.parse(spacing="1.5x1.25x8")


def write(root, images, pattern):
    for frame, index in np.ndindex(images.shape[:2]):
        path = root / pattern.format(frame=frame + 1, index=index + 1, running=index * len(images) + frame)
        path.parent.mkdir(parents=True, exist_ok=True)
        PIL.Image.fromarray(images[frame, index]).save(path)


@pytest.mark.parametrize(
    "pattern",
    [
        "p1/slice{index}/{frame}.png",
        "p1/t{frame}_z{index:02}.png",
        "p1_sl{index}_{frame}.png",
        "p1/sl{index}/{running}.png",
    ],
)
def test_numbers_in_names_order_the_frames(tmp_path, pixels, pattern):
    images = pixels(12, 3)
    write(tmp_path, images, pattern)
    write(tmp_path, images[::-1], pattern.replace("p1", "p2"))
    first, second = open_cohort(tmp_path, SPACED).cases
    study = first.source.read()
    assert (first.patient, second.patient, study.warnings) == ("p1", "p2", ())
    assert np.array_equal(study.images, images)
    assert (study.spacing.row, study.spacing.column, study.spacing.slices) == (1.5, 1.25, (8, 8, 8))


def test_jpeg_frames_with_one_missing(tmp_path, only_study):
    images = np.broadcast_to(np.arange(10, 110, 10, np.uint8)[:, None, None, None], (10, 1, 8, 8))
    write(tmp_path, images, "frame{frame}.jpg")
    (tmp_path / "frame4.jpg").unlink()
    study = only_study(tmp_path, SPACED)
    np.testing.assert_allclose(study.images, images, atol=1)
    assert "Missing frames" in study.warnings[0]


def test_spacing_and_order_are_never_guessed(tmp_path, pixels):
    write(tmp_path, pixels(), "img_{index}_{frame}.png")
    with pytest.raises(DataError, match="--spacing"):
        open_cohort(tmp_path)
    with pytest.raises(DataError, match="slice01_frame01"):
        open_cohort(tmp_path, SPACED)
