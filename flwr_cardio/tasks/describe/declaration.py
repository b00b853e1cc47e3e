"""`task=describe`: Table 1 of cine studies or of a table's rows."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from pkgutil import resolve_name

from flwr_cardio.data.cohort.labelled import StudyReader
from flwr_cardio.data.site_data import Codebook, Reader, SiteData
from flwr_cardio.data.study import Case, Skipped
from flwr_cardio.errors import SettingsError
from flwr_cardio.settings import Settings, TableSettings, Value
from flwr_cardio.tasks.declaration import FOR_TRAINING, Declaration, Rule, Screening, Stage
from flwr_cardio.tasks.table.declaration import FOR_OWN_TABLES, FOR_STUDIES
from flwr_cardio.tasks.table.reader import TableReader

NOTE_SUFFIXES = (".md", ".pdf", ".names", ".yaml", ".yml", ".json")


def reads_tables(settings: Settings) -> bool:
    """If any `table` setting is given, or `data.path` holds nothing but tables and notes."""
    from flwr_cardio.data.tables.folder import is_table_name  # pandas is slow to import

    if settings.table != TableSettings() or not settings.data.path:
        return settings.table != TableSettings()
    path = Path(settings.data.path).expanduser()
    files = filter(Path.is_file, path.rglob("[!.]*") if path.is_dir() else [path])
    return all(is_table_name(own.name) or own.suffix.casefold() in NOTE_SUFFIXES for own in files)


class StudiesOrRows(Reader):
    """A plan's codebook says which it is."""

    def read(self, settings: Settings, codebook: Codebook, position: int) -> SiteData:
        return self._reader(bool(codebook.schema)).read(settings, codebook, position)

    def deal(self, settings: Settings, sites: int) -> list[SiteData]:
        return self._reader(reads_tables(settings)).deal(settings, sites)

    def agree(self, settings: Settings, classes: Sequence[str]) -> Codebook:
        return self._reader(settings.table != TableSettings()).agree(settings, classes)

    def faults(self, codebook: Codebook) -> Iterator[str]:
        return self._reader(bool(codebook.schema)).faults(codebook)

    @staticmethod
    def _reader(tables: bool) -> Reader:
        return TableReader(splits=False) if tables else StudyReader(splits=False)


class Describe(Declaration):
    reader = StudiesOrRows()
    rules = (
        FOR_TRAINING,
        Rule(FOR_STUDIES, "task", lambda s: s.table != TableSettings(), "cine studies, and so no `table` setting"),
        Rule("table.rows", "data.path", lambda s: s.data.path, "synthetic data, and so no `data.path`"),
        Rule(FOR_OWN_TABLES, "data.path", lambda s: not s.data.path, "your own data as `data.path`"),
    )

    def stages(self) -> list[Stage]:
        return [Stage("describe", "flwr_cardio.tasks.describe.statistic:CohortDescription")]

    def check(self) -> None:
        if self.settings.segmenter == "unet" and not self.settings.init:
            raise SettingsError("`task=describe` fine-tunes no segmenter. Leave out `segmenter=unet`, or add `init`.")

    def planned(self) -> dict[str, Value]:
        open_choice = self.settings.segmenter == "auto" and not self.settings.init
        return {"segmenter": "builtin"} if open_choice and self.settings.table == TableSettings() else {}

    def screen(self, cases: Sequence[Case], *, thorough: bool) -> Screening:
        if not cases or isinstance(cases[0].source, resolve_name("flwr_cardio.data.tables.rows:EncodedRow")):
            return Screening()
        segmenter = resolve_name("flwr_cardio.tasks.cine.measuring:starting_segmenter")(self.settings)
        results = segmenter.preprocessor(self.settings).measure_all(cases)
        return Screening([own for own in results if isinstance(own, Skipped)])
