"""Fixtures and settings that all tests share."""

import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

ROOT = Path(__file__).parents[1]

# The first example may wait for the kernels to compile.
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """The folder of real labelled data, which is not ours to redistribute."""
    folder = ROOT / os.environ.get("CLICKODDS_TEST_DATA", "../shared/data")
    if not folder.is_dir():
        pytest.skip(f"no real data in {folder}; set CLICKODDS_TEST_DATA")
    return folder
