"""Numbering the equal steps of a job."""

from collections.abc import Iterable

from .keys import is_within


class Occurrences:
    """Gives each step of a job, nested metas included, its occurrence among the steps with the same content.

    The occurrence goes into the step's key. So two calls in one job never share a take, and no step's key depends on
    the unequal steps around it. Nested metas run in any order, so a replay first reserves what its record had taken.
    Steps are told apart by their effective ids.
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
        """The first free occurrence. After a change, one that is reserved may belong to a step that is gone."""
        if self._reserved and (own := self._reserved_for.get((content, name))) and self.take([own], name):
            return own
        number = self._next.get(content, 0)
        while (free := f"{content}.{number}") in self._taken or (free in self._reserved and not may_take_reserved):
            number += 1
        self._next[content], self._taken[free] = number + 1, name
        return free

    def take(self, occurrences: list[str], name: str) -> bool:
        """Take all of them for a step, or none if another step has one."""
        if _any_held(self._taken, occurrences, name):
            return False
        self._taken.update(dict.fromkeys(occurrences, name))
        return True

    def take_unreserved(self, occurrences: list[str], name: str) -> bool:
        return not _any_held(self._reserved, occurrences, name) and self.take(occurrences, name)


def _any_held(owners: dict[str, str], occurrences: Iterable[str], name: str) -> bool:
    """A meta that is run again gets back what it, or the steps inside it, held."""
    held = (owners[each] for each in occurrences if each in owners)
    return any(not is_within(owner, name) and not is_within(name, owner) for owner in held)
