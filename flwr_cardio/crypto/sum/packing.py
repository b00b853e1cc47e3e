"""Named arrays as one integer vector, and the sum of such vectors as means and totals.

Weight matrices are nearly all of a model, so each value takes one *narrow* integer. That needs a bound on each
matrix's weighted sum, which a census of the sites gives. Biases, normalisation statistics, counters and metrics are few
but can differ greatly in size, so each takes several *wide* digits.

Up to 8 sites, a narrow value has steps of its bound / 2^22. A wide one may reach 2^56 after weighting, in steps of
2^-40. Our apps fix every bound at `value_range` and take a census once in a stage. In any other app, the plugin by
default takes one in every round, with bounds of three times each matrix's largest value.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from flwr_cardio.crypto.sum import fixed_point
from flwr_cardio.crypto.sum.fixed_point import Reals, Summands
from flwr_cardio.crypto.wire import WireModel
from flwr_cardio.errors import HandlerError, ProtocolError, RangeError

Arrays = Mapping[str, NDArray[Any]]
Part = Literal["model", "metrics", "totals"]

MAX_WIDE_VECTOR = 2**14
MAX_WIDE_MATRIX = 2**8
LEAST_TERMS = 4
# The name under which a census holds its bounds.
BOUNDS = "flwr-cardio.bounds"
# A fitted bound is this many times the largest value. Above 2, rounding cannot take a site past its share, however
# small that is, and SEAL can encode any pattern.
HEADROOM = 3
# The server chooses a fixed range, and sees who refuses it. Beyond these, a refusal would tell a site's size.
MIN_VALUE_RANGE = 2**-10
MAX_VALUE_RANGE = 2**13


@dataclass(frozen=True)
class Contribution:
    """What one site puts into a sum, and what every site takes out of it."""

    examples: float = 0
    model: Arrays = field(default_factory=dict)
    """Averaged, weighted by examples."""
    metrics: Arrays = field(default_factory=dict)
    """Averaged likewise. One that is not finite at some site comes out as NaN."""
    totals: Arrays = field(default_factory=dict)
    """Added."""
    label: str = ""
    """What the app says the sum is for. It is public, and the same at every site."""


class Census(WireModel):
    """Bounds on the weighted values of the narrow arrays, sorted by name, as one contributor knows them."""

    number: int
    contributors: tuple[int, ...]
    own: tuple[float, ...]
    total: tuple[float, ...]
    dither: float = 0.0
    """Added before rounding, in steps."""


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
        return self.part == "model" and _is_narrow(self.shape, np.dtype(self.dtype))

    @property
    def reals(self) -> int:
        """A metric travels with a flag."""
        return self.size * (2 if self.part == "metrics" else 1)


class Manifest(WireModel):
    """What a sum's values mean. Sites whose manifests differ in anything cannot be added together."""

    version: Literal[1, 2] = 1
    """Release 0.1.0 stated none. Its wide digits are larger in runs of under four sites."""
    entries: tuple[Entry, ...]
    census: tuple[int, tuple[int, ...]] | None
    """The number and contributors of the census that scaled the narrow values."""
    label: str = ""

    @property
    def has_model(self) -> bool:
        return any(entry.part == "model" for entry in self.entries)

    def terms(self, sites: int) -> int:
        """How many terms a wide digit leaves room for.

        A sum shows each digit's total, so a count that spans two digits would show how it is split among the sites.
        With room for three terms a digit ends at 4, and with room for four one begins at 1.
        """
        return sites if self.version == 1 else max(LEAST_TERMS, sites)

    def lengths(self, sites: int) -> list[int]:
        """Of the vector's pieces: first the number of examples with the narrow arrays' bounds, then each entry."""
        digits, narrow = fixed_point.wide_digits(self.terms(sites)), sum(entry.narrow for entry in self.entries)
        return [(1 + narrow) * digits, *(entry.reals * (1 if entry.narrow else digits) for entry in self.entries)]

    def split(self, values: Summands, sites: int) -> list[Summands]:
        return np.split(values, np.cumsum(self.lengths(sites)[:-1], dtype=int))


def is_narrow(array: NDArray[Any]) -> bool:
    """Whether this array of a model needs a bound."""
    return _is_narrow(array.shape, array.dtype)


def unit_place(sites: int) -> float:
    """The largest place of a wide digit up to 1. A sum shows the total of the sites' values rounded to it."""
    return max(place for place in fixed_point.wide_places(max(LEAST_TERMS, sites)) if place <= 1)


def census_entry(contribution: Contribution, value_range: float | None) -> Contribution:
    """What a site puts into a census. Without a `value_range`, each bound is fitted to the array."""
    _check_examples(contribution)
    bounds = []
    for entry, array in sorted(_entries(contribution), key=lambda pair: pair[0].name):
        if entry.narrow:
            largest = max(float(array.max()), -float(array.min())) if contribution.examples else 0.0
            bound = contribution.examples * (value_range or HEADROOM * largest)
            if not bound <= fixed_point.WIDE_LIMIT / fixed_point.MAX_SITES:
                raise _out_of_range(entry)
            # Rounding to wide digits must not take a fitted bound to zero, or below the values.
            bounds.append(bound if value_range else bound + fixed_point.WIDE_STEP)
    return Contribution(contribution.examples, totals={BOUNDS: np.array(bounds, np.float64)}, label=contribution.label)


def dither_of(position: int, contributors: tuple[int, ...]) -> float:
    """Sites of one size and with nearly the same weights would all round the same way, and lose a small update.

    With offsets spread evenly over a step, equal values add up to their rounded sum (Hermite's identity).
    """
    return (contributors.index(position) + 0.5) / len(contributors) - 0.5


def pack(contribution: Contribution, sites: int, census: Census | None) -> tuple[Manifest, Summands]:
    _check_examples(contribution)
    arrays = list(_entries(contribution))
    narrow = [entry.name for entry, _ in arrays if entry.narrow]
    census = census if narrow else None
    own, total, dither = (census.own, census.total, census.dither) if census else ((), (), 0.0)
    # Under a fixed range all bounds are equal, and a later round may have fewer arrays than the census had.
    if len(own) < len(narrow):
        raise ProtocolError("The server asked for a model update before this site was counted.")
    shares = dict(zip(sorted(narrow), zip(own, total, strict=True), strict=False))
    # The bounds travel too, for sites that were not in the census.
    counts = np.array([contribution.examples, *(shares[name][1] for name in narrow)], np.float64)
    counted = (census.number, census.contributors) if census else None
    entries = tuple(entry for entry, _ in arrays)
    manifest = Manifest(version=2, entries=entries, census=counted, label=contribution.label)
    values = np.zeros(sum(manifest.lengths(sites)), np.int32)
    head, *pieces = manifest.split(values, sites)
    head[:] = fixed_point.to_wide(counts, manifest.terms(sites))
    for (entry, array), piece in zip(arrays, pieces, strict=True):
        try:
            if entry.narrow:
                _pack_narrow(array.ravel(), piece, contribution.examples, sites, dither, *shares[entry.name])
            else:
                piece[:] = fixed_point.to_wide(_weigh(entry, array, contribution.examples), manifest.terms(sites))
        except RangeError as error:
            raise _out_of_range(entry) from error
    return manifest, values


def unpack(manifest: Manifest, values: Summands, sites: int, contributors: int) -> Contribution:
    """Read an authenticated sum. Where no contributor had examples there are no means, only totals."""
    counts, *pieces = manifest.split(values, sites)
    examples, *bounds = fixed_point.from_wide(counts, manifest.terms(sites)).tolist()
    steps = (fixed_point.narrow_step(bound / contributors, sites) for bound in bounds)

    parts: dict[Part, dict[str, NDArray[Any]]] = {"model": {}, "metrics": {}, "totals": {}}
    for entry, piece in zip(manifest.entries, pieces, strict=True):
        divisor = 1 if entry.part == "totals" else examples
        if not divisor:
            continue
        if entry.narrow:
            means = fixed_point.from_narrow(piece, next(steps) / divisor, np.dtype(entry.dtype))
        else:
            reals = fixed_point.from_wide(piece, manifest.terms(sites)) / divisor
            if entry.part == "metrics":
                reals = np.where(reals[entry.size :], np.nan, reals[: entry.size])
            means = _cast(reals, np.dtype(entry.dtype))
        parts[entry.part][entry.name] = means.reshape(entry.shape)
    return Contribution(examples, parts["model"], parts["metrics"], parts["totals"], manifest.label)


def _is_narrow(shape: tuple[int, ...], dtype: np.dtype[Any]) -> bool:
    is_vector = sum(length > 1 for length in shape) <= 1
    return dtype.kind == "f" and math.prod(shape) > (MAX_WIDE_VECTOR if is_vector else MAX_WIDE_MATRIX)


def _cast(reals: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    return (reals if dtype.kind == "f" else np.rint(reals)).astype(dtype)


def _weigh(entry: Entry, array: NDArray[Any], examples: float) -> Reals:
    weight = 1 if entry.part == "totals" else examples
    # A site without examples has no mean to give, and may well report NaN.
    values: Reals = np.multiply(array.ravel(), weight, dtype=np.float64) if weight else np.zeros(array.size)
    if entry.part != "metrics":
        return values
    unknown = ~(np.abs(values) <= fixed_point.WIDE_LIMIT)
    return np.concatenate([np.where(unknown, 0, values), unknown])


def _check_examples(contribution: Contribution) -> None:
    if not 0 <= contribution.examples < math.inf:
        raise RangeError("The number of examples must be finite and not negative.")


def _out_of_range(entry: Entry) -> RangeError:
    remedy = ", or raise `value_range` if it is set" if entry.narrow else ""
    return RangeError(f"`{entry.name}` is not finite, or too large to sum. Lower the learning rate{remedy}.")


def _entries(contribution: Contribution) -> Iterator[tuple[Entry, NDArray[Any]]]:
    parts: dict[Part, Arrays] = {
        "model": contribution.model,
        "metrics": contribution.metrics,
        "totals": contribution.totals,
    }
    for part, arrays in parts.items():
        for name, array in arrays.items():
            if array.dtype.kind not in "biuf":
                raise HandlerError(f"`{name}` holds {array.dtype}; only real numbers can be summed.")
            # A total outgrows the type of its terms.
            dtype = array.dtype if part == "model" else np.dtype(float if array.dtype.kind == "f" else np.int64)
            yield Entry(part=part, name=name, shape=array.shape, dtype=dtype.name), array


def _pack_narrow(
    values: NDArray[Any], out: Summands, weight: float, sites: int, dither: float, own: float, total: float
) -> None:
    if not total:
        raise RangeError("No site had examples when they were counted.")
    # The allowances of any set of counted sites add up to at most the limit, so no sum can overflow.
    allowance = math.floor(fixed_point.sum_limit(sites) * own / total)
    # A site without examples has no mean to give, and may well report NaN.
    if weight:
        step, dither = fixed_point.narrow_step(total, sites), dither if allowance else 0
        fixed_point.to_narrow(values, out, weight=weight, step=step, allowance=allowance, dither=dither)
