"""Reading the record."""

import sqlite3
from collections.abc import Collection, Iterator
from typing import Any

from orchestral_core.record import LIVE, Call, Join, Pulse, Row, RowFilter, metadata_targets

from ._owners import OwnerLocks

ROW_COLUMNS = ", ".join(Row._fields)
CALL_COLUMNS = ", ".join(Call._fields)
LAST_CHARACTER = "\U0010ffff"
TREE = """WITH RECURSIVE tree(id) AS (VALUES (?) UNION ALL SELECT jobs.id FROM jobs JOIN tree ON parent_id = tree.id)
    SELECT id FROM tree"""
IS_NAMED = "(EXISTS (SELECT 1 FROM refs WHERE target = :id) OR EXISTS (SELECT 1 FROM assets WHERE asset_id = :id))"
_AMONG_THOSE_NAMING = "id IN (SELECT root_id FROM refs WHERE target = ?)"
_NAMES = "EXISTS (SELECT 1 FROM refs WHERE target = ? AND refs.root_id = jobs.id)"
_RARE = 2000
TEXTS = (
    "SELECT input_json, spec_json, output_json, error_json, notes_json FROM jobs",
    "SELECT data_json FROM entries",
    "SELECT data_json FROM events WHERE data_json IS NOT NULL",
    "SELECT checkpoint_json, output_json, failure_json FROM calls",
    "SELECT data_json, answer_json, rejection_json FROM questions",
    "SELECT asset_id FROM assets",
    "SELECT message_json FROM transcripts",
)


def to_row(record: Any) -> Row:
    *fields, retired = record
    return Row._make((*fields, bool(retired)))


def marks(count: int) -> str:
    return ", ".join("?" * count)


def in_parts(ids: Collection[str], size: int = 400) -> Iterator[list[str]]:
    """Split ids into distinct groups that each fit in one statement."""
    distinct = list(dict.fromkeys(ids))
    return (distinct[start : start + size] for start in range(0, len(distinct), size))


def select_rows(connection: sqlite3.Connection, where: RowFilter) -> list[Row]:
    if where.statuses is not None and not where.statuses:
        return []
    targets = {target: _is_rare(connection, target) for target in metadata_targets(where.metadata)}
    if where.media_id is not None:
        targets[where.media_id] = _is_rare(connection, where.media_id)
    if where.ids is None:
        return [to_row(record) for _, *record in connection.execute(*_rows_query(where, None, targets))]
    queries = (_rows_query(where, part, targets) for part in in_parts(where.ids))
    added = {to_row(record): n for query in queries for n, *record in connection.execute(*query)}
    return where.in_order(sorted(added, key=added.__getitem__))


def _is_rare(connection: sqlite3.Connection, target: str) -> bool:
    """Whether so few jobs name a target that sorting them all is quicker than walking the jobs by age."""
    return not connection.execute("SELECT 1 FROM refs WHERE target = ? LIMIT 1 OFFSET ?", (target, _RARE)).fetchone()


def _rows_query(where: RowFilter, ids: list[str] | None, targets: dict[str, bool]) -> tuple[str, list[object]]:
    """Build the statement and its values. `targets` are those that the rows must name, each with `_is_rare`."""
    terms: list[str] = []
    values: list[object] = []

    def require(term: str, *given: object) -> None:
        if None not in given:
            terms.append(term)
            values.extend(given)

    # Every unfinished root has a lease, which saves an index on the status.
    leased = where.roots_only and where.statuses is not None and set(where.statuses) <= set(LIVE)
    if ids is not None:
        require(f"id IN ({marks(len(ids))})", *ids)
    if leased:
        require("id IN (SELECT job_id FROM leases)")
    if where.roots_only:
        require("parent_id IS NULL")
    if where.statuses is not None:
        require(f"status IN ({marks(len(where.statuses))})", *where.statuses)
    later, direction = (">", "ASC") if where.oldest_first else ("<", "DESC")
    if where.after is not None:
        created_at, id = where.after
        require(f"created_at {later}= ? AND (created_at {later} ? OR id > ?)", created_at, created_at, id)
    if where.family is not None:
        require("key BETWEEN ? AND ?", where.family, where.family + LAST_CHARACTER)
    require(f"id IN ({TREE}) AND root_id = ?", where.root_id, where.root_id)
    for target, is_rare in targets.items():
        require(_AMONG_THOSE_NAMING if is_rare else _NAMES, target)
    require("key = ?", where.key)
    require("parent_id = ?", where.parent_id)
    require("pattern_id = ?", where.pattern_id)
    require("session_id = ?", where.session_id)
    require("created_at >= ?", where.created_since)
    require("updated_at < ?", where.updated_before)
    order = "id" if where.key is None else "n"
    sql = f"""SELECT n, {ROW_COLUMNS} FROM jobs INDEXED BY {_narrowest_index(where, leased, any(targets.values()))}
        WHERE {" AND ".join(terms) or 1} ORDER BY created_at {direction}, {order} LIMIT ?"""
    return sql, [*values, -1 if where.limit is None else where.limit]


def _narrowest_index(where: RowFilter, leased: bool, has_rare_target: bool) -> str:
    # With no statistics, SQLite takes "parent_id IS NULL" for a narrow condition.
    if where.key is not None or where.family is not None:
        return "jobs_by_key"
    if where.ids is not None or where.root_id is not None or has_rare_target:
        return "jobs_by_id"
    if where.parent_id is not None:
        return "jobs_by_parent"
    if where.session_id is not None:
        return "jobs_by_session"
    if leased:
        return "jobs_by_id"
    return "jobs_by_parent" if where.roots_only else "jobs_by_age"


def select_calls(
    connection: sqlite3.Connection,
    id: str | None,
    account: str | None,
    key: str | None,
    unsettled: bool,
    request_id: str | None,
) -> list[Call]:
    wanted = {name: value for name, value in (("id", id), ("key", key), ("account", account)) if value is not None}
    terms = [f"{name} = :{name}" for name in wanted]
    if unsettled:
        terms.append("(status = 'open' OR status = 'uncertain')")
    if request_id is not None:  # asked only to recover a lost call, which does not earn an index
        terms.append("request_id = :request_id")
    index = f"INDEXED BY calls_by_{next(iter(wanted))}" if wanted else ""
    sql = f"SELECT {CALL_COLUMNS} FROM calls {index} WHERE {' AND '.join(terms) or 1} ORDER BY n"
    return list(map(Call._make, connection.execute(sql, wanted | {"request_id": request_id})))


def select_joins(connection: sqlite3.Connection, job_ids: Collection[str]) -> list[Join]:
    found: dict[Join, None] = {}
    for part in in_parts(job_ids):
        sql = f"SELECT * FROM joins WHERE job_id IN ({marks(len(part))}) OR waiter_id IN ({marks(len(part))})"
        found |= dict.fromkeys(map(Join._make, connection.execute(sql, part * 2)))
    return list(found)


def select_pulses(connection: sqlite3.Connection, job_ids: Collection[str], owners: OwnerLocks) -> dict[str, Pulse]:
    pulses, alive = {}, {}
    for part in in_parts(job_ids):
        sql = f"""SELECT id, status, (SELECT max(seq) FROM events WHERE job_n = n), pokes, token, owner, parked, wake_at
            FROM jobs LEFT JOIN leases ON job_id = root_id WHERE id IN ({marks(len(part))})"""
        for id, status, last_seq, pokes, token, owner, parked, wake_at in connection.execute(sql, part).fetchall():
            if owner not in alive:
                alive[owner] = owners.is_alive(owner)
            pulses[id] = Pulse(status, last_seq or 0, pokes or 0, token or 0, alive[owner], bool(parked), wake_at)
    return pulses


def select_orphans(connection: sqlite3.Connection, now: int, owners: OwnerLocks) -> list[str]:
    sql = """SELECT job_id, owner FROM leases WHERE parked = 0 AND owner IS NOT ?
        UNION ALL SELECT job_id, owner FROM leases WHERE parked = 1 AND wake_at <= ?"""
    leases = connection.execute(sql, (owners.name, now)).fetchall()
    dead = {owner for owner in {owner for _, owner in leases} if not owners.is_alive(owner)}
    return sorted(job_id for job_id, owner in leases if owner in dead)


def select_named(connection: sqlite3.Connection, asset_ids: Collection[str]) -> set[str]:
    return {id for id in asset_ids if connection.execute(f"SELECT 1 WHERE {IS_NAMED}", {"id": id}).fetchone()}


def select_working_since(connection: sqlite3.Connection, owners: OwnerLocks) -> int | None:
    sql = """SELECT owner, min(created_at) FROM leases CROSS JOIN jobs ON id = job_id
        WHERE parked = 0 AND owner IS NOT NULL GROUP BY owner"""
    return min((since for owner, since in connection.execute(sql).fetchall() if owners.is_alive(owner)), default=None)
