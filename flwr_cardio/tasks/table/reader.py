"""Reading labelled tables for a run. pandas is slow to import, and the server needs none of it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from flwr_cardio.data.cohort.simulated import deal_by_chance, deal_by_hospital
from flwr_cardio.data.site_data import Codebook, Reader, SiteData
from flwr_cardio.data.tables.schema import Schema, declared_schema
from flwr_cardio.errors import SettingsError
from flwr_cardio.models.files import model_folder, read_card
from flwr_cardio.settings import Settings
from flwr_cardio.tasks.declaration import Rule
from flwr_cardio.tasks.relevance import refuse_idle

if TYPE_CHECKING:
    from flwr_cardio.data.tables.cohort import TableCohort


@dataclass(frozen=True)
class TableReader(Reader):
    splits: bool = True
    """Whether patients are dealt to folds. A run that trains nothing needs none."""

    def read(self, settings: Settings, codebook: Codebook, position: int) -> SiteData:
        from flwr_cardio.data.tables.cohort import open_tables

        return open_tables(settings, codebook.schema).site_data(settings, codebook.schema, splits=self.splits)

    def deal(self, settings: Settings, sites: int) -> list[SiteData]:
        from flwr_cardio.data.tables.cohort import open_tables

        cohort = open_tables(settings)
        # Without training, k is the small-cell rule's, and needs no quasi-identifiers.
        refuse_idle(settings, _rules_for(cohort.schema), but=[] if self.splits else ["anonymity.k"])
        return _deal(cohort, cohort.site_data(settings, splits=self.splits), settings, sites)

    def agree(self, settings: Settings, classes: Sequence[str]) -> Codebook:
        """Nothing is inferred, since no one sees all the rows and every site must encode its own alike."""
        import pandas as pd

        from flwr_cardio.data.tables.completion import complete

        schema = declared_schema(settings)
        answers = all(own.range for own in schema.targets.values()) if schema.targets else schema.label
        if not (schema.columns and answers and (schema.targets or schema.classes or schema.threshold is not None)):
            raise SettingsError(
                "Sites must agree on their columns in advance. Give a `table.schema` that declares the `label` and its "
                "`classes`, or each target's `range`, and the `range` or `categories` of each input under `columns`."
            )
        no_rows = pd.DataFrame(columns=list(dict.fromkeys([*schema.roles, *schema.columns])), dtype=str)
        schema = complete(schema, no_rows, private=True, log=False)[0]
        refuse_idle(settings, _rules_for(schema), but=["anonymity.k"])
        if classes:
            raise SettingsError("Give either `--classes`, for cine studies, or `task=table` with `table.schema=FILE`.")
        return Codebook(schema=schema)

    def faults(self, codebook: Codebook) -> Iterator[str]:
        if not codebook.schema:
            yield "`task=table` and `table.schema` go together."


def read_for_model(settings: Settings, sites: int) -> list[SiteData]:
    from flwr_cardio.data.tables.cohort import open_model_tables

    model, data = model_folder(Path(settings.init)), settings.data
    if not data.path or any((data.labels, data.masks, data.label_map, data.spacing)):
        raise SettingsError(
            "This model is for tables. Give one with its labels as the path, and no options for studies."
        )
    cohort = open_model_tables(Path(data.path), Schema.model_validate(read_card(model)["table"]), data.site)
    one_hospital = len(set(cohort.homes().values())) < 2
    return _deal(cohort, cohort.site_data(settings, splits=False), settings, sites or int(one_hospital))


def _deal(cohort: "TableCohort", whole: SiteData, settings: Settings, sites: int) -> list[SiteData]:
    """Rows stay at their own hospital, unless one site pools them all."""
    homes, column = cohort.homes(), cohort.schema.site
    if len(set(homes.values())) > 1 and sites != 1:
        origin = f"`{column}`" if column else "file"
        return deal_by_hospital(whole, settings, sites, homes, cohort.written_ids, origin)
    return deal_by_chance(whole, settings, sites, cohort.keys(settings))


def _rules_for(schema: Schema) -> tuple[Rule, ...]:
    return (
        Rule("table.loss", "", lambda _: not schema.targets, "numbers to predict, as `table.targets`"),
        Rule("table.balance", "", lambda _: schema.targets, "classes to predict, and the schema has `targets`"),
        Rule("anonymity.k", "", lambda s: s.anonymity.k and not schema.quasi, "columns to apply to, as `table.quasi`"),
    )
