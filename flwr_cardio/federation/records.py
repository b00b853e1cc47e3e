"""A handler's records as a contribution to a sum, and back."""

import numpy as np
from flwr.app import Array, ArrayRecord, RecordDict

from flwr_cardio.crypto.packing import Arrays, Contribution
from flwr_cardio.errors import ProtocolError
from flwr_cardio.federation.protocol import EXAMPLES, TOTALS


def to_record(arrays: Arrays) -> ArrayRecord:
    return ArrayRecord({name: Array(np.asarray(array)) for name, array in arrays.items()})


def to_arrays(record: ArrayRecord) -> Arrays:
    return {name: array.numpy() for name, array in record.items()}


def read_reply(content: RecordDict) -> Contribution:
    """The record named `totals` is added, the other ArrayRecord and all metrics are averaged, the rest is dropped."""
    models = [record for name, record in content.array_records.items() if name != TOTALS]
    metrics = {name: value for record in content.metric_records.values() for name, value in record.items()}
    examples = metrics.pop(EXAMPLES, None if models or metrics else 0)
    if len(models) > 1 or not isinstance(examples, int | float):
        raise ProtocolError(f"A handler must reply with at most one model, and with `{EXAMPLES}` among its metrics.")
    return Contribution(
        examples=examples,
        model=to_arrays(models[0]) if models else {},
        metrics={name: np.array(value, np.float64) for name, value in metrics.items()},
        totals=to_arrays(content.array_records[TOTALS]) if TOTALS in content.array_records else {},
    )
