"""`task=table`: a class, or numbers, for each row of a clinical table."""

from collections.abc import Sequence

from flwr_cardio.data.study import Case
from flwr_cardio.errors import SettingsError
from flwr_cardio.settings import Settings
from flwr_cardio.tasks.declaration import Declaration, Rule, Screening, Stage
from flwr_cardio.tasks.table.reader import TableReader, read_for_model

FOR_STUDIES = (
    "segmenter init imaging.* lstm.* referral.* unet.* data.patients data.labels data.masks data.label_map "
    "data.spacing data.covariates pretrained dp.method"
)
FOR_OWN_TABLES = (
    "table.schema table.label table.threshold table.columns table.site table.patient table.split table.quasi"
)


class TableDeclaration(Declaration):
    reader = TableReader()
    predictor = "flwr_cardio.tasks.table.prediction:predict_rows"
    validator = "flwr_cardio.tasks.table.prediction:answer_rows"
    read_for_model = staticmethod(read_for_model)
    rules = (
        Rule(FOR_STUDIES, "task", lambda _: True, "`task=cine`"),
        Rule("table.rows", "data.path", lambda s: s.data.path, "synthetic data, and so no `data.path`"),
        Rule(FOR_OWN_TABLES, "data.path", lambda s: not s.data.path, "your own data as `data.path`"),
        Rule("table.hidden table.layers table.activation", "task model", lambda s: s.model != "mlp", "`model=mlp`"),
        Rule(
            "table.loss",
            "task table.targets table.schema data.target data.schema",
            lambda s: not (s.table.targets or s.table.schema or s.data.target or s.data.schema),
            "numbers to predict, as `table.targets`",
        ),
        Rule(
            "table.balance", "table.targets", lambda s: s.table.targets, "classes to predict, and so no `table.targets`"
        ),
        Rule("data.split_seed", "table.split", lambda s: s.table.split, "a split by chance, and so no `table.split`"),
        Rule("table.whiten", "dp.epsilon", lambda s: s.dp.epsilon, "a run without DP"),
        Rule("table.ridge", "dp.epsilon", lambda s: s.dp.epsilon and s.table.ridge, "a run without DP"),
    )

    def fold_stages(self) -> list[Stage]:
        work = "flwr_cardio.tasks.table.regression:table_task"
        return [Stage("table", work, rounds=self.settings.rounds, epochs=self.settings.train.epochs)]

    def check(self) -> None:
        settings = self.settings
        if settings.model not in ("logistic", "linear", "mlp", Settings().model):
            raise SettingsError(
                f"There is no model `{settings.model}` for tables. Choose `linear`, `logistic` or `mlp`."
            )
        if settings.dp.epsilon and settings.table.balance:
            raise SettingsError(
                "Under DP the classes cannot be counted for `table.balance`. Give the schema `weights`."
            )

    def screen(self, cases: Sequence[Case], *, thorough: bool) -> Screening:
        """Reading has tried every row."""
        return Screening()
