"""What import-linter's contracts do not say of the source's layout."""

import graphlib
from collections import Counter
from pathlib import Path

import grimp

import flwr_cardio

MOST_MODULES = 16


def test_no_folder_holds_more_modules_than_a_newcomer_can_take_in():
    root = Path(flwr_cardio.__file__).parents[1]
    sizes = Counter(file.parent for top in ("flwr_cardio", "simulations") for file in (root / top).rglob("*.py"))
    assert {folder: size for folder, size in sizes.items() if size > MOST_MODULES} == {}


def test_no_modules_import_each_other_in_a_circle():
    """Imports inside functions, and those that serve only for types, count too."""
    graph = grimp.build_graph("flwr_cardio", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    for module, imported in imports.items():
        # Importing a module first runs each package above it, unless the importer lies in that package too.
        above = {name.rsplit(".", up)[0] for name in imported for up in range(name.count("."))}
        imported |= {package for package in above if not f"{module}.".startswith(f"{package}.")}
    assert set(graphlib.TopologicalSorter(imports).static_order()) == graph.modules
