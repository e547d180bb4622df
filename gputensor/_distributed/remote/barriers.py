"""The clients of one namespace, and when their barriers pass or break. This runs on the scheduler's event loop.

A barrier is given a count and no list, so it cannot know that a client which is lost before it arrives would have
come. It goes by who came last time. Failing that, any client of the namespace may have been a party.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

Outcome: TypeAlias = tuple[Literal["passed", "refused", "broken", "timeout"], str]
REMEMBERED = 64  # barriers for each client, since a program may use a new name at every step

_events = itertools.count()  # orders joins, losses and rounds


@dataclass
class Loss:
    """The last client that died in another's time, as that other one knows it."""

    reason: str
    when: int = field(default_factory=lambda: next(_events))
    passed: int = 0  # the most parties that have met since, and so did not need it
    broke: float = math.inf  # the fewest parties of a round that it has broken


class Roster(NamedTuple):
    """Who passed a round."""

    members: tuple[Member, ...]  # one for each party
    when: int


@dataclass(eq=False)
class Member:
    label: str
    joined: int = field(default_factory=lambda: next(_events))
    silence: float = 0.0
    gone: Literal["closed", "died"] | None = None
    failed: bool = False  # in its last round
    loss: Loss | None = None
    rosters: dict[str, Roster] = field(default_factory=dict)


class Party(NamedTuple):
    member: Member
    thread: int
    timeout: float  # infinite if it has none
    arrived: float
    gave_up: Callable[[], bool]
    tell: Callable[[Outcome], None]


@dataclass
class Round:
    parties: int
    patience: float  # the seconds of silence after which a client counts as lost
    waiting: list[Party] = field(default_factory=list)
    dispute: str | None = None
    doubted: float | None = None  # since when a party has seemed to be lost


class Barriers:
    def __init__(self) -> None:
        self.members: set[Member] = set()
        self.rounds: dict[str, Round] = {}

    def leave(self, member: Member, how: str | None) -> None:
        """`how` says what went wrong, unless it closed in good order."""
        how = how or ("closed after a barrier had failed" if member.failed else None)
        self.members.discard(member)
        member.gone, reason = "died" if how else "closed", f"{member.label} {how or 'closed its cluster'}"
        member.rosters.clear()
        for other in self.members if how else ():
            other.loss = Loss(reason)
        for name, round in list(self.rounds.items()):
            if any(party.member is member for party in round.waiting):
                self._break(name, f"{reason} while it waited")

    def arrive(self, name: str, parties: int, patience: float, party: Party) -> None:
        if (round := self.rounds.get(name)) is not None:
            # The same thread again has been interrupted, though word of that may still be on its way.
            stale = (each for each in round.waiting if each[:2] == party[:2] or each.gave_up())
            if (lost := next(stale, None)) is not None:
                self._stopped_waiting(name, lost)
        round = self.rounds.setdefault(name, Round(parties, patience))
        if parties != round.parties:
            round.dispute, party.member.failed = f"{party.member.label} came with parties={parties}", True
            party.tell(("refused", f"parties is {parties}, but {len(round.waiting)} already wait with {round.parties}"))
            return
        round.waiting.append(party)
        if len(round.waiting) == parties:
            self._pass(name)

    def review(self, now: float) -> None:
        """Breaks the rounds that should wait no longer."""
        for name, round in list(self.rounds.items()):
            if lost := next((party for party in round.waiting if party.gave_up()), None):
                self._stopped_waiting(name, lost)
            elif late := next((party for party in round.waiting if now - party.arrived >= party.timeout), None):
                reason, doubt = f"{late.member.label} timed out after {late.timeout:g} s", self._doubt(name, round)
                self._fail(name, "timeout", f"{reason}, and {doubt}" if doubt else reason)
            elif frozen := _silent((party.member for party in round.waiting), round.patience):
                self._fail(name, "broken", frozen)
            elif (doubt := self._doubt(name, round)) is None:
                round.doubted = None
            elif round.doubted is None:
                round.doubted = now
            elif now - round.doubted > round.patience / 5:  # time to fill, if what was lost was no party after all
                self._break(name, doubt)

    def _doubt(self, name: str, round: Round) -> str | None:
        """Why the round may never fill."""
        reasons = (self._missed(party, name, round) for party in round.waiting)
        return round.dispute or next(filter(None, reasons), None)

    def _missed(self, party: Party, name: str, round: Round) -> str | None:
        roster, loss = party.member.rosters.get(name), party.member.loss
        if roster is not None and len(roster.members) == round.parties:
            for member in roster.members:
                if member.gone == "died" or (member.gone and not self._joined_since(roster.when)):
                    return f"{member.label}, which was in the last round, has {member.gone}"
            if not any(member.gone for member in roster.members):
                return _silent(roster.members, round.patience)
        if loss is not None and round.parties > loss.passed:
            if loss.broke == math.inf:
                return loss.reason
            # It has been told. With a timeout it may wait for a replacement, and without one it might wait for ever.
            if round.parties >= loss.broke and party.timeout == math.inf and not self._joined_since(loss.when):
                return f"{loss.reason}, and no client has joined since; give a timeout to wait for one"
        return _silent(self.members, round.patience)

    def _joined_since(self, when: int) -> bool:
        return any(member.joined > when for member in self.members)

    def _pass(self, name: str) -> None:
        round = self.rounds.pop(name)
        roster = Roster(tuple(party.member for party in round.waiting), next(_events))
        for party in round.waiting:
            member = party.member
            member.failed = False
            if member.loss is not None:
                member.loss.passed = max(member.loss.passed, round.parties)
            member.rosters.pop(name, None)
            member.rosters[name] = roster
            if len(member.rosters) > REMEMBERED:
                del member.rosters[next(iter(member.rosters))]
            party.tell(("passed", ""))

    def _stopped_waiting(self, name: str, party: Party) -> None:
        self._break(name, f"{party.member.label} was interrupted or died while it waited")

    def _break(self, name: str, reason: str) -> None:
        """Fails a round over a lost party, whom its members then stop expecting."""
        round = self.rounds[name]
        for party in round.waiting:
            roster, loss = party.member.rosters.pop(name, None), party.member.loss
            if loss is None and roster is not None and any(member.gone for member in roster.members):
                loss = party.member.loss = Loss(reason)
            if loss is not None:
                loss.broke, loss.passed = min(loss.broke, round.parties), min(loss.passed, round.parties - 1)
        self._fail(name, "broken", reason)

    def _fail(self, name: str, how: Literal["broken", "timeout"], reason: str) -> None:
        round = self.rounds.pop(name)
        for party in round.waiting:
            party.member.failed = True
            party.tell((how, f"{reason}; {len(round.waiting)} of {round.parties} parties had arrived"))


def _silent(members: Iterable[Member], patience: float) -> str | None:
    silent = next((member for member in members if member.silence > patience), None)
    return None if silent is None else f"{silent.label} has sent no heartbeat for {patience:g} s"
