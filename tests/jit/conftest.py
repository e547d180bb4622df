import pytest

from gputensor._jit.frontend import unrolling


@pytest.fixture
def rolled(monkeypatch):
    """Short loops are compiled as long ones are."""
    monkeypatch.setattr(unrolling, "_UNROLLED_NODES", 0)
