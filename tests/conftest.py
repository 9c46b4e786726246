import os

import pytest
import studies
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """The folder of real studies."""
    if not (studies.DATA / "marine_ko").is_dir():
        if "POLYURN_DATA" in os.environ:
            pytest.fail(f"POLYURN_DATA is {studies.DATA}, which does not hold the real studies")
        pytest.skip("the real studies are not here; set POLYURN_DATA to their folder")
    return studies.DATA


@pytest.fixture(scope="session")
def real(data):
    """Loads a real study by name."""
    return studies.load
