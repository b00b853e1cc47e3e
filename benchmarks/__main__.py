"""python -m benchmarks NAME [--json]"""

import argparse
import importlib
import json
import pkgutil
import sys
from pathlib import Path

from flwr_cardio.settings.dotted import flatten


def main() -> None:
    modules = pkgutil.iter_modules([str(Path(__file__).parent)])
    names = [module.name for module in modules if not module.ispkg and module.name != "__main__"]
    parser = argparse.ArgumentParser("python -m benchmarks", description="A ratio is the peer's cost over ours.")
    parser.add_argument("name", choices=names)
    parser.add_argument("--json", action="store_true", help="print JSON instead of a list")
    arguments = parser.parse_args()
    try:
        figures = importlib.import_module(f"benchmarks.{arguments.name}").run()
    except ModuleNotFoundError as error:
        sys.exit(f"{error.name} is not installed. Run: pip install --editable '.[benchmarks]'")
    if arguments.json:
        print(json.dumps(figures, indent=1))
        return
    for name, value in flatten(figures).items():
        print(f"{name:<50} {f'{value:.3g}' if isinstance(value, float) and value < 1000 else value}")


if __name__ == "__main__":
    main()
