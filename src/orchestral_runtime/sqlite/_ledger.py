"""Sums over the ledger, for spend limits and reports.

Two tables hold them. `spend_days` sums the older calls by day, so that no query has to read every call.
`spend_totals` holds the running totals that spend limits are checked against.
"""

import sqlite3
from collections.abc import Sequence
from typing import TypeAlias

from orchestral_core._internal import metadata_key
from orchestral_core.record import Call, CallTotals, Cap, Overspend, charge_of, group_of

from ._queries import CALL_COLUMNS, marks

Scope: TypeAlias = tuple[str, str]
"""A cap's `per` and `period`, with an empty string for `None`."""

_DAY_MS = 86_400_000
_WRITES_PER_SUMMARY = 1024
_CALLS_PER_SUMMARY = 4096
_SUMMARY_LAG_MS = 60_000  # most calls have ended by then, and a call that changes afterwards costs two more writes

_EXPRESSIONS = {
    "": "NULL",
    "session": "session_id",
    "model": "model",
    "pattern": "pattern_id",
    "day": "date(day * 86400, 'unixepoch')",
    "month": "strftime('%Y-%m', day * 86400, 'unixepoch')",
}
_CALLS = f"""SELECT started_at / {_DAY_MS} AS day, session_id, model, pattern_id, metadata_json, 1 AS calls,
    coalesce(cost, 0) AS known, cost IS NULL AS unknown_calls,
    CASE WHEN cost IS NULL THEN coalesce(price, 0) ELSE 0 END AS reserved FROM calls WHERE status != 'reused'"""
# Whole days come from the summary. Partial days at either end, and the newest calls, come from the ledger.
_SPAN = f"""{_CALLS} AND started_at >= :since AND started_at < min(:first_midnight, :until)
    UNION ALL SELECT day, nullif(session_id, 0), nullif(model, 0), pattern_id, nullif(metadata_json, 0), calls, known,
        unknown_calls, reserved FROM spend_days
        WHERE day >= :first_midnight / {_DAY_MS} AND day < :last_midnight / {_DAY_MS}
    UNION ALL {_CALLS} AND started_at < :until
        AND started_at >= max(:first_midnight, min(:last_midnight, (SELECT until FROM summarized)))"""


def _summarizing(condition: str, sign: int = 1) -> str:
    """Return the statement that adds the matching calls to `spend_days`, or subtracts them."""
    sums = ("calls", "known", "unknown_calls", "reserved")
    return f"""INSERT INTO spend_days
        SELECT day, coalesce(session_id, 0), coalesce(model, 0), pattern_id, coalesce(metadata_json, 0),
            {", ".join(f"{sign} * {name}" for name in sums)} FROM ({_CALLS} AND {condition}) WHERE true
        ON CONFLICT (day, session_id, model, pattern_id, metadata_json)
        DO UPDATE SET {", ".join(f"{name} = {name} + excluded.{name}" for name in sums)}"""


_ADD_TO_TOTAL = """INSERT INTO spend_totals VALUES (?, ?, ?, ?, ?)
    ON CONFLICT (per, period, member, date) DO UPDATE SET used = used + excluded.used"""
_ADD_SPAN = _summarizing("started_at >= ? AND started_at < ?")
_SUBTRACT_STORED = _summarizing("id = ?", -1)
_ADD_GIVEN = f"WITH calls ({CALL_COLUMNS}) AS (VALUES ({marks(len(Call._fields))})) {_summarizing('true')}"


class SpendTotals:
    """Keeps `spend_days` and `spend_totals` in step with the ledger. It runs on the writer thread."""

    def __init__(self, cursor: sqlite3.Cursor) -> None:
        self._cursor = cursor
        self._execute = cursor.execute
        self._scopes: dict[Scope, bool] | None = None
        self._summarized_until = 0
        self._writes = 0

    def forget(self) -> None:
        """Drop what is cached, after a rollback or another connection's write."""
        self._scopes = None

    def overspend(self, call: Call, caps: Sequence[Cap]) -> Overspend | None:
        sql = "SELECT total(used) FROM spend_totals WHERE (per, period, member, date) = (?, ?, ?, ?)"
        for place, cap in enumerate(caps):
            if not self.add_scope(scope := scope_of(cap)):
                self.complete_scope(scope, select_missing(self._cursor.connection, scope))
            (used,) = self._execute(sql, _key(call, *scope)).fetchone()
            if used + charge_of(call) > cap.amount:
                return Overspend(place, used)
        return None

    def charge(self, call: Call) -> None:
        """Update the sums for a call that is about to be stored."""
        scopes = self._load()
        if not self._writes % _WRITES_PER_SUMMARY:
            self._summarize(call.started_at - _SUMMARY_LAG_MS)
        self._writes += 1
        if call.started_at < self._summarized_until:
            self._execute(_SUBTRACT_STORED, (call.id,))
            self._execute(_ADD_GIVEN, call)
        if scopes:
            sql = "SELECT total(coalesce(cost, price, 0)) FROM calls WHERE id = ?"
            (before,) = self._execute(sql, (call.id,)).fetchone()
            if change := charge_of(call) - before:
                for scope in scopes:
                    self._execute(_ADD_TO_TOTAL, (*_key(call, *scope), change))

    def add_scope(self, scope: Scope) -> bool:
        """Count changes to a scope's totals from now on. Return whether they are already complete."""
        if scope not in (scopes := self._load()):
            self._execute("INSERT INTO spend_scopes VALUES (?, ?, 0)", scope)
            scopes[scope] = False
        return scopes[scope]

    def complete_scope(self, scope: Scope, missing: Sequence[tuple[str, str, float]]) -> None:
        """Add the result of `select_missing` to a scope's totals, unless another caller has done that."""
        sql = "UPDATE spend_scopes SET is_complete = 1 WHERE (per, period) = (?, ?) AND NOT is_complete"
        if self._execute(sql, scope).rowcount:
            self._cursor.executemany(_ADD_TO_TOTAL, ((*scope, *each) for each in missing))
        self.forget()

    def _load(self) -> dict[Scope, bool]:
        """Fill the cache, and return each scope with whether it is complete."""
        if self._scopes is None:
            found = self._execute("SELECT * FROM summarized LEFT JOIN spend_scopes").fetchall()
            self._summarized_until = found[0][0]
            self._scopes = {(per, period): bool(complete) for _, per, period, complete in found if per is not None}
        return self._scopes

    def _summarize(self, until: int) -> None:
        """Extend the summary towards `until`, by few enough calls that other writes are not held up."""
        since = self._summarized_until
        sql = """SELECT max(started_at) + 1 FROM (
            SELECT started_at FROM calls WHERE started_at >= ? AND started_at < ? ORDER BY started_at LIMIT ?)"""
        if until := self._execute(sql, (since, until, _CALLS_PER_SUMMARY)).fetchone()[0]:
            self._execute(_ADD_SPAN, (since, until))
            self._execute("UPDATE summarized SET until = ?", (until,))
            self._summarized_until = until


def select_missing(connection: sqlite3.Connection, scope: Scope) -> list[tuple[str, str, float]]:
    """Return what each total of a scope lacks: the ledger's sum, less the changes counted since the scope was added.

    Both come from one snapshot, and later writes change them equally, so the result never becomes stale.
    """
    per, period = scope
    sql = f"""SELECT member, date, total(used) FROM (
        SELECT coalesce({_expression(per)}, '') AS member, coalesce({_expression(period)}, '') AS date,
            known + reserved AS used FROM ({_SPAN})
        UNION ALL SELECT member, date, -used FROM spend_totals WHERE (per, period) = (:per, :period)
    ) GROUP BY 1, 2"""
    return connection.execute(sql, {"per": per, "period": period, **_span(0, 2**62)}).fetchall()


def scope_of(cap: Cap) -> Scope:
    return cap.per or "", cap.period or ""


def select_totals(
    connection: sqlite3.Connection, group_by: Sequence[str], since: int, until: int, session_id: str | None
) -> list[CallTotals]:
    groups = [_expression(name) for name in group_by]
    order = ["day" if name == "day" else _expression(name) for name in group_by]  # a number sorts faster than a date
    sql = f"""SELECT sum(calls), total(known), sum(unknown_calls), total(reserved)
        {"".join(f", {group}" for group in groups)} FROM ({_SPAN}) WHERE :session IS NULL OR session_id = :session
        {"GROUP BY" if order else ""} {", ".join(order)}"""
    found = connection.execute(sql, {"session": session_id, **_span(since, until)})
    return [CallTotals(sums[4:], *sums[:4]) for sums in found if sums[0]]


def _span(since: int, until: int) -> dict[str, int]:
    """Return the parameters of `_SPAN`."""
    midnights = {"first_midnight": since + -since % _DAY_MS, "last_midnight": until - until % _DAY_MS}
    return {"since": since, "until": until, **midnights}


def _expression(dimension: str) -> str:
    """Return `group_of` as SQL. A metadata key cannot contain quotes."""
    key = metadata_key(dimension)
    return _EXPRESSIONS[dimension] if key is None else f"json_extract(metadata_json, '$.\"{key}\"')"


def _key(call: Call, per: str, period: str) -> tuple[str, str, str, str]:
    return per, period, group_of(call, per or None) or "", group_of(call, period or None) or ""
