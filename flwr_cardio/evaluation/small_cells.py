"""The small-cell rule: what is written shows no count from 1 to k - 1, and lets none be found by subtraction."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Flags = NDArray[np.bool_]


def is_small(counts: NDArray[Any] | int, k: int) -> Flags:
    return np.asarray((np.asarray(counts) > 0) & (np.asarray(counts) < k))


def withhold(counts: NDArray[Any], k: int) -> Flags:
    """Which groups to keep back, of some whose total is known. `counts` is (group, ...).

    Those with a small count are joined by the smallest others, until what subtraction gives of them all is not small.
    """
    counts = counts.reshape(len(counts), -1)
    withheld, sizes = np.asarray(is_small(counts, k).any(axis=1)), counts.sum(axis=1)
    for group in np.argsort(sizes, kind="stable"):
        if is_small(counts[withheld].sum(axis=0), k).any() and sizes[group]:
            withheld[group] = True
    return withheld


def band(count: int, k: int) -> tuple[int, int]:
    """The least and the most of the counts that are not told apart from this one.

    Bands are k + 1 wide, so a small count lies at neither end of its own, and the ends of others cannot pin it.
    """
    least = count - count % (k + 1)
    return least, least + k


def say_count(count: int, k: int) -> str:
    return f"fewer than {k}" if is_small(count, k) else str(count)
