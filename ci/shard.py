"""A pytest plugin that runs one share of the CUDA tests, and loses little to a crash, a hang or a time limit.

Each test is noted in a journal as it starts and ends, and a failure is printed at once. A later run with the same
journal goes on from there: `-p ci.shard --shard=0/8 --journal=FILE`.
"""

import collections
import faulthandler
import os
import sys
from pathlib import Path

import pytest

RESTART = 70  # the exit status after a fault that has ruined the CUDA context


def pytest_addoption(parser):
    parser.addoption("--shard", required=True, metavar="INDEX/COUNT", help="run every COUNT-th test, from INDEX")
    parser.addoption("--journal", required=True, type=Path, metavar="FILE", help="note each test; run none twice")
    parser.addoption("--patience", type=float, default=100, metavar="SECONDS", help="exit if one test takes longer")
    parser.addoption("--unpooled", action="store_true", help="allocate each array exactly, for a memory checker")


def pytest_configure(config):
    config.pluginmanager.register(Shard(config))


def read(journal):
    """Each test's last state: waiting, started, passed, skipped or failed."""
    lines = journal.read_text().splitlines() if journal.exists() else []
    return {test: state for state, _, test in (line.partition(" ") for line in lines)}


def _context_is_ruined():
    import cupy

    try:
        cupy.cuda.runtime.deviceSynchronize()
    except cupy.cuda.runtime.CUDARuntimeError:
        return True
    return False


class Shard:
    def __init__(self, config):
        self.options, self.known = config.option, read(config.option.journal)
        self.output = os.dup(sys.__stderr__.fileno())  # which capturing leaves alone
        self.states = []

    def note(self, state, *tests):
        with self.options.journal.open("a") as file:
            file.writelines(f"{state} {test}\n" for test in tests)

    def fail(self, report):
        self.note("failed", report.nodeid)
        os.write(self.output, f"\n== FAILED {report.nodeid}\n{report.longreprtext}\n".encode())

    def pytest_sessionstart(self):
        import cupy

        import gputensor as gt

        gt.Device("cuda:0")  # or every test would skip, and the run pass
        if self.options.unpooled:
            cupy.cuda.set_allocator(None)

    def pytest_collectreport(self, report):
        if report.failed and report.nodeid not in self.known:
            self.fail(report)

    @pytest.hookimpl(trylast=True)  # after -m and -k, so that the shares are even
    def pytest_collection_modifyitems(self, items):
        index, count = map(int, self.options.shard.split("/"))
        items[:] = [each for each in items[index::count] if self.known.get(each.nodeid, "waiting") == "waiting"]
        self.note("waiting", *(each.nodeid for each in items))

    def pytest_runtest_logstart(self, nodeid):
        self.states.clear()
        self.note("started", nodeid)
        faulthandler.dump_traceback_later(self.options.patience, exit=True, file=self.output)

    def pytest_runtest_logreport(self, report):
        self.states.append(report.outcome)
        if report.failed:
            self.fail(report)

    def pytest_runtest_logfinish(self, nodeid):
        if "failed" not in self.states:
            self.note("skipped" if "skipped" in self.states else "passed", nodeid)
        elif _context_is_ruined():  # after a bad access, every CUDA call in the process fails
            os._exit(RESTART)
        faulthandler.cancel_dump_traceback_later()

    def pytest_report_teststatus(self, report):
        return report.outcome if report.when == "call" or not report.passed else "", "", ""  # no dots: logs are shared


def summarize(journals):
    """Prints the totals and the tests that went wrong. Returns whether all ran, none failed and some passed."""
    states = {test: state for journal in journals for test, state in read(journal).items()}
    words = {"started": "unfinished", "waiting": "not run"}
    totals = collections.Counter(states.values())
    print(", ".join(f"{count} {words.get(state, state)}" for state, count in totals.items()) or "no tests")
    bad = [f"{words.get(state, state)}: {test}" for test, state in states.items() if state in ("failed", "started")]
    for line in bad[:40]:
        print(line[:200])
    return "passed" in totals and totals.keys() <= {"passed", "skipped"}


if __name__ == "__main__":
    sys.exit(not summarize(map(Path, sys.argv[1:])))
