"""What the scheduler knows of a worker, and how long that has been bad news.

Only a worker that has left, or a connection that has closed, loses tensors. Silence and pauses may end.
"""

from __future__ import annotations

import time
from typing import NamedTuple

import distributed

from ..._core.backend import readable_size

SILENCE = 15.0  # seconds that a silent client or worker, or a paused worker, is waited for; a scheduler gets twice that
BUSY = "gputensor_busy"  # a metric in a worker's heartbeat


class Report(NamedTuple):
    beat: float  # when the scheduler last heard from the worker
    paused: bool
    busy: bool
    memory: int
    memory_limit: int


def reports(client: distributed.Client, timeout: float) -> dict[str, Report]:
    found = client.sync(client.scheduler.identity, n_workers=-1, callback_timeout=timeout)
    return {
        address: Report(
            worker["last_seen"],
            worker["status"] == "paused",
            bool(worker["metrics"].get("task_counts", {}).get("executing") or worker["metrics"].get(BUSY)),
            worker["metrics"].get("memory", 0),
            worker["memory_limit"] or 0,
        )
        for address, worker in found["workers"].items()
    }


class Health:
    """Each kind of trouble has a clock, which runs while one look after another finds it."""

    def __init__(self, client: distributed.Client, worker: str) -> None:
        self._client, self._worker = client, worker
        self._looked_at = time.monotonic()
        self._report: Report | None = None
        self.death: str | None = None
        self.recover()

    def recover(self) -> None:
        self._unanswered = self._silent = self._stuck = 0.0
        self.silence: str | None = None  # lasting, of the worker or of its scheduler
        self.pause: str | None = None  # lasting

    @property
    def paused(self) -> bool:
        return self._report is not None and self._report.paused

    def look(self, patience: float) -> dict[str, Report] | None:
        """Returns what the scheduler said of every worker, if it answered."""
        try:
            found = reports(self._client, patience / 3)
        except Exception as error:
            if self._client.status != "running":
                self.death = "the connection to its cluster is closed"
            self._unanswered += self._elapsed(patience)
            if self._unanswered > 2 * patience:
                self.silence = f"its scheduler has not answered for {2 * patience:.0f} s ({error!r})"
            return None
        self.note(found.get(self._worker), patience)
        return found

    def _elapsed(self, patience: float) -> float:
        """Since the last look. A long gap counts for little, as this process may have been the one that stalled."""
        before, self._looked_at = self._looked_at, time.monotonic()
        return min(self._looked_at - before, patience / 3)

    def note(self, report: Report | None, patience: float) -> None:
        if report is None:
            self.death = "it has left the cluster, or was killed"
            return
        last, self._report, elapsed = self._report, report, self._elapsed(patience)
        silent = self._silent + elapsed if last and report.beat == last.beat else 0.0
        # A pause does not stop a task that is running.
        stuck = self._stuck + elapsed if last and last.paused and report.paused and not report.busy else 0.0
        self.recover()
        self._silent, self._stuck = silent, stuck
        if silent > patience:
            self.silence = f"it has sent no heartbeat for {patience:.0f} s"
        if stuck > patience:
            self.pause = (
                f"Dask has kept it paused for {patience:.0f} s, as it uses {readable_size(report.memory)} of its "
                f"{readable_size(report.memory_limit)}; drop some of its tensors, or give it a higher memory limit"
            )
