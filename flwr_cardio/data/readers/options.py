"""What a user may have to say about an export."""

import re
from dataclasses import dataclass
from pathlib import Path

from flwr_cardio.data.study import Structure
from flwr_cardio.errors import SettingsError
from flwr_cardio.settings import FOLDERS, DataSettings

LabelMap = tuple[tuple[int, Structure], ...]
"""Pairs of a mask's value and its meaning."""
VoxelSize = tuple[float, float, float]
"""Row, column and slice in mm."""

GIVE_SPACING = "Give row, column and slice in mm, as `--spacing 1.4x1.4x8` or `data.spacing=1.4x1.4x8`."
STRUCTURE_NAMES = {structure.name.casefold(): structure for structure in Structure} | {"myo": Structure.MYOCARDIUM}


@dataclass(frozen=True)
class ReadingOptions:
    """What the files of a study do not say themselves: labels, contours and the size of a voxel."""

    labels: Path | None = None
    """A CSV or Excel sheet keyed by patient, or a manifest."""
    masks: Path | None = None
    """A folder of contours, which replace any that lie beside the studies."""
    label_map: LabelMap = ()
    spacing: VoxelSize | None = None
    """Row, column and slice spacing in mm, for pictures and for NIfTI files that state none."""
    outcome: str = ""
    """The sheet's column of labels, where its heading is none of the usual ones."""
    columns: tuple[str, ...] = ()
    """Further columns of the sheet, whose cells each case is to have."""
    site: str = ""
    """The column that names each study's hospital, or `folders`. It too becomes a cell."""

    @property
    def needed_columns(self) -> tuple[str, ...]:
        return tuple(name for name in (self.outcome, *self.columns, self.site) if name not in ("", FOLDERS))

    @classmethod
    def parse(
        cls, labels: Path | str | None = None, masks: Path | str | None = None, label_map: str = "", spacing: str = ""
    ) -> "ReadingOptions":
        """From the text that a user types."""
        sheet, folder = (Path(path).expanduser().resolve() if path else None for path in (labels, masks))
        return cls(sheet, folder, _parse_label_map(label_map), _parse_spacing(spacing) if spacing else None)

    @classmethod
    def of(cls, settings: DataSettings) -> "ReadingOptions":
        return cls.parse(settings.labels, settings.masks, settings.label_map, settings.spacing)


def _parse_label_map(text: str) -> LabelMap:
    meanings: dict[int, Structure] = {}
    for pair in re.findall(r"[^\s,;]+", re.sub(r"\s*[:=]\s*", ":", text.casefold())):
        value, name = min(pair.split(":")), max(pair.split(":"))
        if pair.count(":") != 1 or not value.isdecimal() or name not in STRUCTURE_NAMES or int(value) in meanings:
            raise SettingsError(
                f"`{pair}` does not fit in the label map. Give each value one of lv, myocardium, rv and background, "
                "as in `lv:1 myocardium:2 rv:3`."
            )
        meanings[int(value)] = STRUCTURE_NAMES[name]
    return tuple(sorted(meanings.items()))


def _parse_spacing(text: str) -> VoxelSize:
    parts = re.split(r"\s*[x,\s]\s*", text.casefold().removesuffix("mm").strip())
    sizes = [float(part) for part in parts if re.fullmatch(r"\d*\.?\d+", part)]
    if not len(sizes) == len(parts) == 3 or not all(0.05 <= size <= 50 for size in sizes):
        raise SettingsError(f"`{text}` is not a spacing. Give row, column and slice in mm, as in `1.4x1.4x8`.")
    return sizes[0], sizes[1], sizes[2]
