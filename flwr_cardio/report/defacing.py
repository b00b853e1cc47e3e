"""A page that shows a head before and after its face was removed."""

import base64
import io
from collections.abc import Mapping

import numpy as np
import PIL.Image
from numpy.typing import NDArray

from flwr_cardio.report.page import render_page
from flwr_cardio.report.plots import Picture

Views = Mapping[str, NDArray[np.floating]]


def defacing_page(result: object, before: Views, after: Views) -> str:
    pictures = {
        title: [Picture(caption, _png_uri(grey)) for caption, grey in views.items()]
        for title, views in {"Before": before, "After": after}.items()
    }
    return render_page("defacing.html", synthetic=False, result=result, pictures=pictures)


def _png_uri(grey: NDArray[np.floating]) -> str:
    content = io.BytesIO()
    PIL.Image.fromarray((255 * grey).astype(np.uint8)).save(content, "PNG")
    return f"data:image/png;base64,{base64.b64encode(content.getvalue()).decode()}"
