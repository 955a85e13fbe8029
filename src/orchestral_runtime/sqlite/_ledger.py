"""Sums over the ledger: the running totals that spend limits are checked against, and reports."""

import sqlite3
from collections.abc import Sequence

from orchestral_core._internal import metadata_key
from orchestral_core.record import Call, CallTotals, Cap, Overspend, charge_of, group_of

_EXPRESSIONS = {
    "": "NULL",
    "session": "session_id",
    "model": "model",
    "pattern": "pattern_id",
    "day": "date(started_at / 1000, 'unixepoch')",
    "month": "strftime('%Y-%m', started_at / 1000, 'unixepoch')",
}
_CHARGE = "coalesce(cost, price, 0)"


def _expression(dimension: str) -> str:
    """`group_of` in SQL. A metadata key holds no quotes."""
    key = metadata_key(dimension)
    return _EXPRESSIONS[dimension] if key is None else f"json_extract(metadata_json, '$.\"{key}\"')"


class SpendTotals:
    """Keeps `spend_totals` equal to the ledger, on the writer thread. With no scope in use, it does nothing."""

    def __init__(self, cursor: sqlite3.Cursor) -> None:
        self._execute = cursor.execute
        self._scopes: list[tuple[str, str]] | None = None

    def forget(self) -> None:
        self._scopes = None

    def overspend(self, call: Call, caps: Sequence[Cap]) -> Overspend | None:
        sql = "SELECT total(used) FROM spend_totals WHERE (per, period, member, date) = (?, ?, ?, ?)"
        for place, cap in enumerate(caps):
            if (scope := (cap.per or "", cap.period or "")) not in self._known_scopes():
                self._add_scope(*scope)
            (used,) = self._execute(sql, _key(call, *scope)).fetchone()
            if used + charge_of(call) > cap.amount:
                return Overspend(place, used)
        return None

    def charge(self, call: Call) -> None:
        """Call this before the call is stored."""
        if scopes := self._known_scopes():
            (before,) = self._execute(f"SELECT total({_CHARGE}) FROM calls WHERE id = ?", (call.id,)).fetchone()
            sql = """INSERT INTO spend_totals VALUES (?, ?, ?, ?, ?)
                ON CONFLICT (per, period, member, date) DO UPDATE SET used = used + excluded.used"""
            if change := charge_of(call) - before:
                for scope in scopes:
                    self._execute(sql, (*_key(call, *scope), change))

    def _known_scopes(self) -> list[tuple[str, str]]:
        if self._scopes is None:
            self._scopes = self._execute("SELECT per, period FROM spend_scopes").fetchall()
        return self._scopes

    def _add_scope(self, per: str, period: str) -> None:
        self._execute("INSERT INTO spend_scopes VALUES (?, ?)", (per, period))
        sql = f"""INSERT INTO spend_totals SELECT ?, ?, coalesce({_expression(per)}, ''),
            coalesce({_expression(period)}, ''), total({_CHARGE}) FROM calls GROUP BY 3, 4"""
        self._execute(sql, (per, period))
        self.forget()


def _key(call: Call, per: str, period: str) -> tuple[str, str, str, str]:
    return per, period, group_of(call, per or None) or "", group_of(call, period or None) or ""


def select_totals(
    connection: sqlite3.Connection, group_by: Sequence[str], since: int, until: int, session_id: str | None
) -> list[CallTotals]:
    groups = [_expression(name) for name in group_by]
    order = ["started_at / 86400000" if name == "day" else _expression(name) for name in group_by]  # which is faster
    sql = f"""SELECT count(*), total(cost), count(*) - count(cost), total(CASE WHEN cost IS NULL THEN price END)
        {"".join(f", {group}" for group in groups)} FROM calls
        WHERE started_at >= ?1 AND started_at < ?2 AND status != 'reused' AND (?3 IS NULL OR session_id = ?3)
        {"GROUP BY" if order else ""} {", ".join(order)}"""
    found = connection.execute(sql, (since, until, session_id))
    return [CallTotals(sums[4:], *sums[:4]) for sums in found if sums[0]]
