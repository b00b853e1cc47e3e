"""A handler's records as a contribution to a sum, and back."""

import hashlib
import io
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, RecordDict
from numpy.typing import NDArray

from flwr_cardio.crypto.sum.packing import Arrays, Contribution
from flwr_cardio.errors import HandlerError
from flwr_cardio.plugin.protocol import ENVELOPE, LABEL, TOTALS

NUMPY_STYPE = Array(np.zeros(0)).stype


def to_record(arrays: Arrays) -> ArrayRecord:
    return ArrayRecord({name: _to_array(np.asarray(array)) for name, array in arrays.items()})


def to_arrays(record: ArrayRecord) -> Arrays:
    return {name: array.numpy() for name, array in record.items()}


def labelled(text: str) -> dict[str, ConfigRecord]:
    """The record with which a reply labels its sum. The server can read the label, but cannot change it."""
    return {LABEL: ConfigRecord({"text": text})}


def read_reply(content: RecordDict, weight: str, *, with_model: bool) -> Contribution:
    """The record named `totals` is added, the other ArrayRecord and all metrics are averaged, the rest is dropped."""
    models = [record for name, record in content.array_records.items() if with_model and name != TOTALS]
    metrics = {name: value for record in content.metric_records.values() for name, value in record.items()}
    examples = metrics.pop(weight, None if with_model or metrics else 0)
    if not isinstance(examples, int | float):
        raise HandlerError(f"The handler's reply has no number `{weight}` in a MetricRecord, to weight it by.")
    if with_model and (len(models) != 1 or {array.stype for array in models[0].values()} != {NUMPY_STYPE}):
        raise HandlerError("A train handler must reply with one ArrayRecord of NumPy arrays.")
    return Contribution(
        examples=examples,
        model={name: _view(array) for name, array in models[0].items()} if models else {},
        metrics={name: np.array(metrics[name], np.float64) for name in sorted(metrics)},
        totals=to_arrays(content.array_records[TOTALS]) if TOTALS in content.array_records else {},
        label=str(content.config_records[LABEL]["text"]) if LABEL in content.config_records else "",
    )


def in_order(contribution: Contribution, order: Sequence[str]) -> Contribution:
    """The model's arrays as `order` has them, and the totals by name, so that all sites' uploads line up."""
    model, totals = contribution.model, contribution.totals
    return replace(
        contribution,
        model={name: model[name] for name in (*order, *model) if name in model},
        totals={name: totals[name] for name in sorted(totals)},
    )


def digest_arrays(content: RecordDict) -> bytes:
    """Of the arrays that a message holds in the clear. Their order counts, since an app may know them by position."""
    digest = hashlib.sha256()
    for name in sorted(content.array_records.keys() - {ENVELOPE}):
        for key, array in content.array_records[name].items():
            digest.update(repr((name, key, array.dtype, tuple(array.shape), array.stype, len(array.data))).encode())
            digest.update(array.data)
    return digest.digest()


def _to_array(array: NDArray[Any]) -> Array:
    """As `Array(array)`, with one copy of the values instead of two."""
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": array.dtype.str, "fortran_order": False, "shape": array.shape}
    )
    data = b"".join([header.getvalue(), array.ravel().view(np.uint8).data])
    return Array(dtype=str(array.dtype), shape=array.shape, stype=NUMPY_STYPE, data=data)


def _view(array: Array) -> NDArray[Any]:
    """As `array.numpy()`, which would copy a large model twice in each round. The bytes are those of a .npy file."""
    file = io.BytesIO(array.data)
    np.lib.format.read_magic(file)
    shape, fortran_order, dtype = np.lib.format.read_array_header_1_0(file)
    return np.ndarray(shape, dtype, array.data, file.tell(), order="F" if fortran_order else "C")
