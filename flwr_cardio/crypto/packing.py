"""Named arrays as one integer vector, and the sum of such vectors as means and totals.

Weight matrices are nearly all of a model and stay small, so each value takes one *narrow* integer. That needs the
sites' weights to add up to at most 1, hence a census of their examples. Biases, normalisation statistics, counters
and metrics are few but can be of any size, so each takes several *wide* digits.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from flwr_cardio.crypto import fixed_point
from flwr_cardio.crypto.fixed_point import Integers, Reals
from flwr_cardio.crypto.wire import WireModel
from flwr_cardio.errors import ProtocolError, RangeError

Arrays = Mapping[str, NDArray[Any]]
Part = Literal["model", "metrics", "totals"]

MAX_WIDE_VECTOR = 2**14
MAX_WIDE_MATRIX = 2**8


@dataclass(frozen=True)
class Contribution:
    """What one site puts into a sum, and what every site takes out of it."""

    examples: float = 0
    model: Arrays = field(default_factory=dict)
    """Averaged, weighted by examples."""
    metrics: Arrays = field(default_factory=dict)
    """Averaged likewise."""
    totals: Arrays = field(default_factory=dict)
    """Added."""


class Census(WireModel):
    """A sum of example counts, as one of its contributors knows it."""

    number: int
    contributors: tuple[int, ...]
    own: float
    total: float


class Entry(WireModel):
    part: Part
    name: str
    shape: tuple[int, ...]
    dtype: str

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def narrow(self) -> bool:
        is_vector = sum(length > 1 for length in self.shape) <= 1
        is_large = self.size > (MAX_WIDE_VECTOR if is_vector else MAX_WIDE_MATRIX)
        return self.part == "model" and np.dtype(self.dtype).kind == "f" and is_large


class Layout(WireModel):
    """A sum's subject. Sites whose layouts differ in anything cannot be added together."""

    entries: tuple[Entry, ...]
    value_range: Annotated[float, Field(gt=0)]
    census: tuple[int, tuple[int, ...]] | None
    """The number and contributors of the census that scaled the narrow values."""


def pack(contribution: Contribution, sites: int, value_range: float, census: Census | None) -> tuple[Layout, Integers]:
    if not 0 <= contribution.examples < math.inf:
        raise RangeError("The number of examples must be finite and not negative.")
    arrays = list(_entries(contribution))
    census = census if any(entry.narrow for entry, _ in arrays) else None
    pieces = [fixed_point.to_wide(np.array([contribution.examples, census.total if census else 0.0]), sites)]
    for entry, array in arrays:
        values = array.astype(np.float64).ravel()
        if entry.part != "totals":
            # A site without examples has no mean to give, and may well report NaN.
            values = values * contribution.examples if contribution.examples else np.zeros_like(values)
        try:
            narrow = _pack_narrow(values, sites, value_range, census) if entry.narrow else None
            pieces.append(fixed_point.to_wide(values, sites) if narrow is None else narrow)
        except RangeError as error:
            limit = f"±{value_range:g}" if entry.narrow else "what a sum can hold"
            raise RangeError(
                f"`{entry.name}` is not finite, or exceeds {limit}. Lower the learning rate, or raise `value_range`."
            ) from error
    layout = Layout(
        entries=tuple(entry for entry, _ in arrays),
        value_range=value_range,
        census=(census.number, census.contributors) if census else None,
    )
    return layout, np.concatenate(pieces)


def unpack(layout: Layout, values: Integers, sites: int, contributors: int) -> Contribution:
    """Read an authenticated sum. Where no contributor had examples there are no means, only totals."""
    digits = fixed_point.wide_digits(sites)
    sizes = [2 * digits, *(entry.size * (1 if entry.narrow else digits) for entry in layout.entries)]
    counts, *pieces = np.split(values, np.cumsum(sizes[:-1]))
    examples, census_totals = fixed_point.from_wide(counts, sites).tolist()
    narrow_unit = fixed_point.narrow_step(layout.value_range, sites) * census_totals / contributors

    parts: dict[Part, dict[str, NDArray[Any]]] = {"model": {}, "metrics": {}, "totals": {}}
    for entry, piece in zip(layout.entries, pieces, strict=True):
        divisor = 1 if entry.part == "totals" else examples
        if divisor:
            reals = piece * (narrow_unit / divisor) if entry.narrow else fixed_point.from_wide(piece, sites) / divisor
            dtype = np.dtype(entry.dtype)
            rounded = reals if dtype.kind == "f" else np.rint(reals)
            parts[entry.part][entry.name] = rounded.astype(dtype).reshape(entry.shape)
    return Contribution(examples, parts["model"], parts["metrics"], parts["totals"])


def _entries(contribution: Contribution) -> Iterator[tuple[Entry, NDArray[Any]]]:
    parts: dict[Part, Arrays] = {
        "model": contribution.model,
        "metrics": contribution.metrics,
        "totals": contribution.totals,
    }
    for part, arrays in parts.items():
        for name, array in arrays.items():
            if array.dtype.kind not in "biuf":
                raise RangeError(f"`{name}` holds {array.dtype}; only real numbers can be summed.")
            # A total outgrows the type of its terms.
            dtype = array.dtype if part == "model" else np.dtype(float if array.dtype.kind == "f" else np.int64)
            yield Entry(part=part, name=name, shape=array.shape, dtype=dtype.name), array


def _pack_narrow(weighted: Reals, sites: int, value_range: float, census: Census | None) -> Integers:
    if census is None:
        raise ProtocolError("The server asked for a model update before this site was counted.")
    if not census.total:
        raise RangeError("No site had examples when they were counted.")
    # The allowances of any set of counted sites add up to at most the limit, so no sum can overflow.
    allowance = math.floor(fixed_point.sum_limit(sites) * census.own / census.total)
    return fixed_point.to_narrow(weighted, fixed_point.narrow_step(value_range, sites) * census.total, allowance)
