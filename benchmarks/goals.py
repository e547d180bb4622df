"""What a workload should reach. A goal judges one result, given all by name, and is silent if a figure is absent."""

from dataclasses import dataclass

from .libraries import COMPILERS, OURS


def _verdict(what, value, *, least=None, most=None):
    met = value >= least if most is None else value <= most
    bound = f">= {least:.2f}" if most is None else f"<= {most:.2f}"
    return {"goal": f"{what} {bound}", "value": value, "met": bool(met)}


def _median(result, name):
    return result.get("times", {}).get(name, {}).get("median")


@dataclass(frozen=True)
class Goal:
    """Our time, less `slack` seconds, is at most a peer's divided by `speedup`."""

    speedup: float
    peer: str | None = None  # the fastest, if None
    slack: float = 0.0
    on: str = "cpu"  # or "cuda"

    def judge(self, result, results):
        theirs = _median(result, self.peer or result.get("fastest_peer"))
        if theirs is None:
            return None
        if self.slack:
            excess = _median(result, OURS) - theirs / self.speedup
            return _verdict(f"seconds over {self.peer or 'best'}", excess, most=self.slack)
        return _verdict(f"x {self.peer or 'best'}", theirs / _median(result, OURS), least=self.speedup)


LEVEL_WITH_COMPILERS = tuple(Goal(1, peer, on="cuda") for peer in COMPILERS)


@dataclass(frozen=True)
class Bandwidth:
    """We move the bytes that must be moved at this share of a copy's rate."""

    share: float
    on: str = "cpu"

    def judge(self, result, results):
        return _verdict("of copy", result["of_copy"][OURS], least=self.share) if "of_copy" in result else None


@dataclass(frozen=True)
class Memory:
    """Our peak memory is no higher than a peer's."""

    peer: str = "torch"
    on: str = "cpu"

    def judge(self, result, results):
        peaks = result.get("peak_bytes", {})
        if OURS not in peaks or self.peer not in peaks:
            return None
        return _verdict(f"MiB over {self.peer}", (peaks[OURS] - peaks[self.peer]) / 2**20, most=0)


@dataclass(frozen=True)
class Growth:
    """Our time is at most `factor` times our time on a smaller workload, which is listed earlier."""

    smaller: str
    factor: float
    on: str = "cpu"

    def judge(self, result, results):
        base = _median(results.get(self.smaller, {}), OURS)
        return base and _verdict("growth", _median(result, OURS) / base, most=self.factor)


@dataclass(frozen=True)
class Group:
    """Workloads that are judged together on the CPU, by their speed-ups over the fastest peer."""

    name: str
    mean: float  # geometric
    minimum: float
