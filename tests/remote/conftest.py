import pytest


@pytest.fixture
def side():
    return "far"
