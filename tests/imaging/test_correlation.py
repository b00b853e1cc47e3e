import numpy as np
from skimage.feature import match_template

from flwr_cardio.imaging.quality.contours import correlation_with


def test_it_is_scikit_images_template_matching():
    image = np.random.default_rng(0).uniform(0, 4000, (40, 31))
    image[:15, :15] = 7
    for template in (image[20:29, 10:22], image[:5, :5]):
        np.testing.assert_allclose(correlation_with(image, template), match_template(image, template), atol=1e-5)
