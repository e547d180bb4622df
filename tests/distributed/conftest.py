import pytest

import gputensor as gt


@pytest.fixture(scope="module")
def cluster():
    with gt.cluster.local(2, device="cpu") as started:
        yield started
