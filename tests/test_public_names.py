"""What users import: the names that the manual of 0.1.0 shows, and the package's own front door."""

import importlib
import inspect
import subprocess
import sys

import pytest
import typer

import flwr_cardio
from flwr_cardio.cli.main import app

# By module under `flwr_cardio`, each with the parameters that it had in 0.1.0.
SHOWN_IN_0_1_0 = {
    "api.anonymize": {"anonymize": "table out rules header hierarchies secret report overwrite"},
    "api.case_report": {"CaseReports": "folder cohort"},
    "api.circulation": {
        "circulation": "conditions parameters report",
        "personalise": "vitals lv rv known report",
    },
    "api.coarctation": {"coarctation": "path patient stent_diameter_mm stent_length_mm stent_centre_mm unit report"},
    "api.coronary": {"coronary": "path conditions branches unit model server report"},
    "api.deface": {"deface": "path out report"},
    "api.deidentify": {"deidentify": "path out options labels secret"},
    "api.encrypt": {"encrypt": "path out key recipient headroom options", "decrypt": "path out key sender"},
    "api.export": {"export": "model out"},
    "api.inspect": {"inspect": "path options report"},
    "api.predict": {"predict": "path model options reports server"},
    "api.predict_table": {"predict_table": "path model server"},
    "api.remote": {"connect": "server model"},
    "api.segment": {"segment": "path out model options segmenter"},
    "api.serve": {"serve": "model options ready"},
    "api.simulate": {"simulate": "settings"},
    "api.site_check": {"check": ""},
    "api.study_keys": {"keygen": "path bits"},
    "crypto.linear": {"decrypt_images": ""},
    "data.cohort": {"open_cohort": "path options"},
    "data.study": {"Case": ""},
    "imaging.cycle": {"end_diastole": "", "end_systole": "", "resample_cycle": ""},
    "imaging.kmeans": {"segment_kmeans": "study"},
    "imaging.measures": {"measure": "masks spacing"},
    "inference.options": {"Server": "url"},
    "physiology.circulation.indices": {"simulate_many": ""},
    "settings": {"Settings": "", "LstmSettings": ""},
    "training.task": {"Task": "", "Examples": ""},
}
IMPORTED_WITH_THEM = {
    "api.anonymize": "Rules",
    "api.deidentify": "Options",
    "data.cohort": "ReadingOptions",
    "data.phantom": "PhantomSource draw_patient draw_scanner",
    "errors": "CardioError",
    "training.task": "Totals",
}
COMMANDS = typer.main.get_command(app).commands


@pytest.mark.parametrize("module", SHOWN_IN_0_1_0)
def test_what_0_1_0_showed_is_still_at_home(module):
    for name, parameters in SHOWN_IN_0_1_0[module].items():
        found = getattr(importlib.import_module(f"flwr_cardio.{module}"), name)
        assert found.__module__ == f"flwr_cardio.{module}"
        assert list(inspect.signature(found).parameters)[: len(parameters.split())] == parameters.split()


@pytest.mark.parametrize("module", IMPORTED_WITH_THEM)
def test_their_arguments_come_from_where_they_did(module):
    assert set(IMPORTED_WITH_THEM[module].split()) <= set(dir(importlib.import_module(f"flwr_cardio.{module}")))


@pytest.mark.parametrize("name", [name for name, command in COMMANDS.items() if not hasattr(command, "commands")])
def test_each_command_has_a_documented_function(name):
    name = name.replace("-", "_")
    function = getattr(flwr_cardio, name)
    assert name in dir(flwr_cardio)
    assert all(heading in function.__doc__ for heading in ("Args:", "Raises:", "Examples:"))
    assert all(f"{parameter}: " in function.__doc__ for parameter in inspect.signature(function).parameters)


def test_the_package_imports_nothing_heavy_until_it_is_used():
    script = "import sys, flwr_cardio; dir(flwr_cardio); sys.exit(bool({'numpy', 'torch', 'flwr'} & set(sys.modules)))"
    assert subprocess.call([sys.executable, "-c", script]) == 0
