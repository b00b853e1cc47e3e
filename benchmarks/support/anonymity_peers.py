"""Run by the peers' own Python: `TOOL TABLE QUASI K` prints the CPU seconds that the tool needs for a loaded table."""

import sys
import time

import pandas as pd

SUPPRESSED_PERCENT = 5
BAND_WIDTHS = (5, 10, 20, 40)


def with_anjana(table: pd.DataFrame, quasi: list[str], k: int) -> float:
    from anjana.anonymity import k_anonymity

    hierarchies = {}
    for name in quasi:
        values = pd.Series(table[name].unique())
        bands = [(values // width).map(f"{width}:{{}}".format) for width in BAND_WIDTHS if values.dtype.kind in "if"]
        hierarchies[name] = dict(enumerate(level.to_numpy() for level in [values, *bands, values.map(lambda _: "*")]))
    start = time.process_time()
    k_anonymity(table, [], quasi, k, SUPPRESSED_PERCENT, hierarchies)
    return time.process_time() - start


def with_anonypy(table: pd.DataFrame, quasi: list[str], k: int) -> float:
    from anonypy import mondrian

    table = table.astype({name: "category" for name in quasi if table[name].dtype.kind not in "if"})
    start = time.process_time()
    # Only its partitioning: writing the cells would add to this.
    mondrian.Mondrian(table, quasi, table.columns[-1]).partition(k)
    return time.process_time() - start


if __name__ == "__main__":
    tool, file, columns, least = sys.argv[1:]
    print({"anjana": with_anjana, "anonypy": with_anonypy}[tool](pd.read_csv(file), columns.split(","), int(least)))
