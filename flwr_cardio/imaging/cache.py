"""Preprocessing results on disk."""

from pathlib import Path

from flwr_cardio.data.store import Entry as Entry
from flwr_cardio.data.store import Store


class Cache(Store):
    code = (*Store.code, Path(__file__).parent)
