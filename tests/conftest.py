import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """The folder of public data sets named by FLWR_CARDIO_DATA; docs/development.md lists its contents."""
    folder = os.environ.get("FLWR_CARDIO_DATA", "")
    if not folder or not Path(folder).is_dir():
        pytest.skip("FLWR_CARDIO_DATA does not name a folder of real data")
    return Path(folder).resolve()
