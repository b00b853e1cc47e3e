"""The beating heart without a script: each slice is a strip of frames with contours, which CSS moves past a window."""

import base64
import io
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import PIL.Image
from numpy.typing import NDArray
from scipy import ndimage
from skimage.measure import find_contours

from flwr_cardio.anonymisation.dicom.lettering import has_lettering
from flwr_cardio.data.study import Images, Masks, Structure
from flwr_cardio.imaging.heart import OutlinedHeart
from flwr_cardio.imaging.measures import Floats
from flwr_cardio.imaging.segments import LEVELS, SEGMENTS
from flwr_cardio.report.case.bullseye import sector_path
from flwr_cardio.report.overlays import OUTLINES
from flwr_cardio.report.views import WHITE_PERCENTILE

# A frame's side, in the page's drawing units and in pixels. JPEG's blocks then end where a frame does.
SIDE = 480
PIXELS = 160
MARGIN_MM = 8
MOST_FRAMES = 30
MOST_SLICES = 24
SMOOTHING_PIXELS = 0.9
# Lettering is recognised by the line, so the search reaches beyond what is shown.
LETTERING_REACH_PIXELS = 12
USUAL_BEAT_MS = 1000

Points = NDArray[np.complex128]


@dataclass(frozen=True)
class Strip:
    """One slice. Paths are SVG path data for all frames, side by side."""

    number: int
    """In the study, from 1."""
    level: int
    uri: str
    outlines: Sequence[str]
    """In the order of `OUTLINES`."""
    sectors: dict[int, str]
    """By place in `SEGMENTS`, for the slices that stand for their level."""


@dataclass(frozen=True)
class Cine:
    strips: Sequence[Strip]
    """From base to apex."""
    frames: int
    """The first is end-diastole."""
    end_systole: int
    beat_ms: float
    units_per_mm: float
    lettering: bool
    """Whether pixels were blacked out because they seemed to hold text."""
    side: int = SIDE

    @property
    def thinned(self) -> bool:
        """Whether slices between those shown were left out."""
        return bool(np.ptp([strip.number for strip in self.strips]) >= len(self.strips))


def draw_cine(heart: OutlinedHeart, *, hide_lettering: bool) -> Cine:
    """Only a square around the heart is drawn, turned to the standard view."""
    study, anatomy, function = heart.study, heart.anatomy, heart.function
    total = len(study.images)
    emptying = (function.end_systole - function.end_diastole) % total
    steps = np.union1d(np.linspace(0, total, min(total, MOST_FRAMES), endpoint=False).astype(int), [emptying])
    frames = (function.end_diastole + steps) % total
    middles = {anatomy.middle_slice(level) for level in range(len(LEVELS))}
    slices = _shown_slices(anatomy.slices, middles, total=study.images.shape[1])

    view = _View(heart)
    shown = (*np.ix_(frames, slices), *view.footprint)
    images, masks = study.images[shown], heart.masks[shown]
    reach = masks.any(axis=(0, 1))
    # Slice by slice, since the apex lies nearest to the coil and is often far brighter.
    black, white = images.min(), np.percentile(images[::3][..., reach], WHITE_PERCENTILE, axis=(0, 2))[:, None, None]
    lettering = hide_lettering and _holds_text(images)
    if lettering:
        images = np.where(masks.any(axis=0), images, black)
        images = np.full_like(images, black) if _holds_text(images) else images
    grey = (255 * ((images - black) / np.where(white > black, white - black, 1)).clip(0, 1)).astype(np.uint8)

    strips = []
    for place, index in enumerate(slices):
        level, own = int(anatomy.levels[index]), masks[:, place]
        outlines = [_outline(np.isin(own, enclosed) & _shows(own, enclosed[0]), view) for _, enclosed in OUTLINES]
        sectors = _sectors(own, level, view) if index in middles else {}
        strips.append(Strip(index + 1, level, _film(grey[:, place], view), outlines, sectors))
    beat_ms = study.beat_ms or USUAL_BEAT_MS
    return Cine(strips, len(frames), int(np.searchsorted(steps, emptying)), beat_ms, view.units_per_mm, lettering)


def _shown_slices(outlined: Sequence[int], middles: Collection[int | None], total: int) -> list[int]:
    """From base to apex, with one more at each end: only that shows whether the contours stop too soon."""
    lowest, highest = min(outlined), max(outlined)
    stride = -(-(highest - lowest + 1) // MOST_SLICES)
    shown = {*range(lowest, highest, stride), *middles, lowest - 1, highest, highest + 1}
    return sorted((index for index in range(total) if index in shown), reverse=outlined[0] > outlined[-1])


class _View:
    """The map between a frame on the page and the pixels of `footprint`, the study's rows and columns around it."""

    def __init__(self, heart: OutlinedHeart) -> None:
        spacing = heart.study.spacing
        across, down = heart.anatomy.to_standard_view(np.array([spacing.column, 1j * spacing.row]))
        rows, columns = np.nonzero(heart.masks.any(axis=(0, 1)))
        reach = columns * across + rows * down
        middle = complex(reach.real.min() + reach.real.max(), reach.imag.min() + reach.imag.max()) / 2
        self.units_per_mm = SIDE / float(max(np.ptp(reach.real), np.ptp(reach.imag)) + 2 * MARGIN_MM)
        across, down, middle = (self.units_per_mm * value for value in (across, down, middle))
        self._matrix = np.array([[across.real, down.real], [across.imag, down.imag]])
        self._shift: Floats = SIDE / 2 - np.array([middle.real, middle.imag])

        corners = self._to_study(np.array([[0, 0], [0, SIDE], [SIDE, 0], [SIDE, SIDE]]))
        first = (corners.min(axis=0) - LETTERING_REACH_PIXELS).clip(min=0).astype(int)
        last = (corners.max(axis=0) + LETTERING_REACH_PIXELS).astype(int)
        self.footprint = slice(first[1], last[1]), slice(first[0], last[0])
        self._shift += self._matrix @ first

    def to_page(self, pixels: NDArray[np.number], frame: int) -> Points:
        """From (point, 2) rows and columns to x + iy in the strip."""
        x, y = (pixels[:, ::-1] @ self._matrix.T + self._shift).T
        return np.asarray(x + frame * SIDE + 1j * y)

    def resample(self, image: NDArray[np.uint8]) -> PIL.Image.Image:
        # Pillow puts a pixel's centre at a half.
        coefficients = np.column_stack([np.linalg.inv(self._matrix) * SIDE / PIXELS, self._to_study(np.zeros(2)) + 0.5])
        affine, cubic = PIL.Image.Transform.AFFINE, PIL.Image.Resampling.BICUBIC
        return PIL.Image.fromarray(image).transform((PIXELS, PIXELS), affine, coefficients.ravel().tolist(), cubic)

    def _to_study(self, points: NDArray[np.number]) -> Floats:
        return np.asarray((points - self._shift) @ np.linalg.inv(self._matrix).T)


def _holds_text(images: Images) -> bool:
    """Text is bright, so a slice's maximum over the frames shows it even if one frame alone has it."""
    brightest = images.max(axis=0) - images.min()
    return any(map(has_lettering, brightest * (4095 / (brightest.max() or 1))))


def _shows(masks: Masks, structure: Structure) -> NDArray[np.bool_]:
    return np.asarray((masks == structure).any(axis=(1, 2), keepdims=True))


def _film(frames: NDArray[np.uint8], view: _View) -> str:
    strip = PIL.Image.new("L", (len(frames) * PIXELS, PIXELS))
    for place, frame in enumerate(frames):
        strip.paste(view.resample(frame), (place * PIXELS, 0))
    content = io.BytesIO()
    strip.save(content, "JPEG", quality=80)
    return f"data:image/jpeg;base64,{base64.b64encode(content.getvalue()).decode()}"


def _outline(inside: NDArray[np.bool_], view: _View) -> str:
    """`inside` is (frame, row, column)."""
    if not inside.any():
        return ""
    ((rows, columns),) = ndimage.find_objects(inside.any(axis=0).astype(np.uint8))
    # The border closes the contour of a structure that touches the image's edge.
    padded = np.pad(inside[:, rows, columns].astype(np.float32), ((0, 0), (1, 1), (1, 1)))
    smooth = ndimage.gaussian_filter(padded, SMOOTHING_PIXELS, mode="constant", axes=(1, 2))
    paths = []
    for frame, plane in enumerate(smooth):
        for contour in find_contours(plane, 0.5):
            points = view.to_page(contour[::2] + np.array([rows.start, columns.start]) - 1, frame).round()
            numbers = np.append(points[0], np.diff(points)).view(np.float64).astype(int).tolist()
            paths.append(f"M{numbers[0]} {numbers[1]}l{' '.join(map(str, numbers[2:]))}z" if numbers[2:] else "")
    return "".join(paths)


def _sectors(masks: Masks, level: int, view: _View) -> dict[int, str]:
    """Wedges that follow the LV's centre and reach just beyond its wall."""
    paths = {place: "" for place, segment in enumerate(SEGMENTS) if segment.level == level}
    for frame, mask in enumerate(masks):
        if len(points := view.to_page(np.argwhere(mask >= Structure.MYOCARDIUM), frame)):
            centre = complex(points.mean())
            radius = abs(points - centre).max() + MARGIN_MM / 2 * view.units_per_mm
            for place in paths:
                paths[place] += sector_path(centre, radius, SEGMENTS[place].degrees, SEGMENTS[place].width)
    return paths
