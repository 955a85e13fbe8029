"""Numbers the identical steps of a job."""

from collections.abc import Iterable

from .keys import is_within


class Occurrences:
    """Numbers each step of a job, including nested metas, among the steps that have the same content.

    This occurrence is part of the step's key. So two calls in one job never share a result, and a step's key does not
    depend on the different steps around it. Nested metas run in any order, so a replay first reserves the occurrences
    in its record. Steps are identified by their effective ids.
    """

    __slots__ = ("_next", "_reserved", "_reserved_for", "_taken")

    def __init__(self) -> None:
        self._taken: dict[str, str] = {}
        self._reserved: dict[str, str] = {}
        self._reserved_for: dict[tuple[str, str], str] = {}
        self._next: dict[str, int] = {}

    def reserve(self, occurrence: str, name: str) -> None:
        self._reserved[occurrence] = name
        self._reserved_for[occurrence.rpartition(".")[0], name] = occurrence

    def assign(self, content: str, name: str, *, may_take_reserved: bool) -> str:
        """Take the first free occurrence. After a change, a reserved one may belong to a step that was removed."""
        if self._reserved and (own := self._reserved_for.get((content, name))) and self.take([own], name):
            return own
        number = self._next.get(content, 0)
        while (free := f"{content}.{number}") in self._taken or (free in self._reserved and not may_take_reserved):
            number += 1
        self._next[content], self._taken[free] = number + 1, name
        return free

    def take(self, occurrences: list[str], name: str) -> bool:
        """Take all the occurrences for a step, or none if another step holds one. Return whether they were taken."""
        if _any_held(self._taken, occurrences, name):
            return False
        self._taken.update(dict.fromkeys(occurrences, name))
        return True

    def take_unreserved(self, occurrences: list[str], name: str) -> bool:
        return not _any_held(self._reserved, occurrences, name) and self.take(occurrences, name)


def _any_held(owners: dict[str, str], occurrences: Iterable[str], name: str) -> bool:
    """Return whether another step holds one. A meta that runs again may retake its own and its steps'."""
    held = (owners[each] for each in occurrences if each in owners)
    return any(not is_within(owner, name) and not is_within(name, owner) for owner in held)
