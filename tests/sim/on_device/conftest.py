"""These checks need the device, which is process-wide. test_on_device.py runs them in a pytest of their own."""

import pytest


@pytest.fixture
def tasks(npu_profile):
    """Measures a function and returns the tasks of its last step."""

    def measure(function):
        npu_profile(function)
        frame = npu_profile.profile.tasks
        return frame[frame["step"] == frame["step"].max()]

    return measure


@pytest.fixture
def syncs(npu_profile):
    """Returns the source lines of the host syncs that were measured."""
    return lambda: npu_profile.profile.tables["syncs"]["source"].tolist()
