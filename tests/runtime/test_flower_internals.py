"""When a release of Flower changes an internal that we use, these tests name it."""

import ast
import importlib
import inspect
import pkgutil
from pathlib import Path

import pytest
from flwr.common.constant import ErrorCode
from flwr.supercore.constant import OBJECT_PUSH_SESSION_TTL_SECONDS

import flwr_cardio
from flwr_cardio.plugin.exchange import LOST

PACKAGE = Path(flwr_cardio.__file__).parent
ADAPTER = PACKAGE / "runtime/flower_internals.py"
PUBLIC = {"flwr.app", "flwr.clientapp", "flwr.clientapp.mod", "flwr.serverapp", "flwr.serverapp.strategy"}
TREE = ast.parse(ADAPTER.read_text())
CLIENTS = {
    "Control": "flwr.supercore.control.ControlHttpClient",
    "Fleet": "flwr.supernode.fleet_http_client.FleetHttpClient",
    "EagerGrid": "flwr.supercore.runtime.RuntimeHttpClient",
}


def imports(tree):
    """Each imported name, with its module and its full path."""
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            yield from ((each.asname or each.name, node.module, f"{node.module}.{each.name}") for each in node.names)
        elif isinstance(node, ast.Import):
            yield from ((each.asname or each.name, each.name, each.name) for each in node.names)


FROM_FLOWER = {name: path for name, _, path in imports(TREE) if path.startswith("flwr.")}


def path_in_flower(node):
    if isinstance(node, ast.Attribute) and (parent := path_in_flower(node.value)):
        return f"{parent}.{node.attr}"
    return FROM_FLOWER.get(node.id) if isinstance(node, ast.Name) else None


def test_only_the_adapter_imports_flowers_internals_and_nothing_is_mocked():
    strays = [
        f"{file.relative_to(PACKAGE)} imports {path}"
        for file in PACKAGE.rglob("*.py")
        for _, module, path in imports(ast.parse(file.read_text()))
        if module.startswith("unittest")
        or (module.split(".")[0] == "flwr" and module not in PUBLIC and file != ADAPTER)
    ]
    assert strays == []


def test_every_internal_that_the_adapter_names_is_there_and_takes_its_arguments():
    broken = []
    for node in ast.walk(TREE):
        path = path_in_flower(node.func if isinstance(node, ast.Call) else node)
        # Reading these raises until they are set, which the local engine's tests do.
        if not path or ".TaskIdentity." in path:
            continue
        try:
            found = pkgutil.resolve_name(path)
            if isinstance(node, ast.Call):
                check_arguments(found, node)
        except (ImportError, AttributeError, TypeError, KeyError) as error:
            broken.append(f"line {node.lineno}, {path}: {error!r}")
    assert broken == []


def check_arguments(function, call):
    keywords = dict.fromkeys(each.arg for each in call.keywords if each.arg)
    if hasattr(function, "DESCRIPTOR"):
        for keyword in keywords:
            function.DESCRIPTOR.fields_by_name[keyword]
    elif not inspect.isbuiltin(function) and not any(isinstance(each, ast.Starred) for each in call.args):
        inspect.signature(function).bind(*call.args, **keywords)


@pytest.mark.parametrize("name", CLIENTS)
def test_flowers_clients_have_the_calls_that_the_adapter_makes(name):
    (own,) = (node for node in TREE.body if getattr(node, "name", "") == name)
    attributes = (node for node in ast.walk(own) if isinstance(node, ast.Attribute))
    calls = {node.attr for node in attributes if ast.unparse(node.value) in ("client", "self._client")}
    assert calls
    assert calls - set(dir(pkgutil.resolve_name(CLIENTS[name]))) == set()


def test_what_we_assume_of_flowers_grid_codes_and_waits():
    adapter = importlib.import_module("flwr_cardio.runtime.flower_internals")
    grid = pkgutil.resolve_name("flwr.superlink.grid.HttpGrid")
    assert hasattr(grid, "_runtime_client"), "EagerGrid calls the SuperLink through HttpGrid._runtime_client"
    assert grid(token="any").node.node_id == adapter.SERVER_NODE
    assert adapter.RETRY_SECONDS < OBJECT_PUSH_SESSION_TTL_SECONDS
    names = "MESSAGE_UNAVAILABLE", "REPLY_MESSAGE_UNAVAILABLE", "NODE_UNAVAILABLE", "CLIENT_APP_CRASHED"
    assert tuple(getattr(ErrorCode, name) for name in names) == LOST
