"""A pytest plugin that runs one share of the tests, for machines without xdist: `-p ci.shard --shard=0/8`."""

import pytest


def pytest_addoption(parser):
    parser.addoption("--shard", required=True, metavar="INDEX/COUNT", help="run every COUNT-th test, from INDEX")


@pytest.hookimpl(trylast=True)  # after -m and -k, so that the shares are even
def pytest_collection_modifyitems(config, items):
    index, count = map(int, config.getoption("--shard").split("/"))
    config.hook.pytest_deselected(items=[item for place, item in enumerate(items) if place % count != index])
    items[:] = items[index::count]
