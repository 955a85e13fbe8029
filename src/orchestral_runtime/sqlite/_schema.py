"""Opening, checking and migrating the database file."""

import json
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from pathlib import Path

from orchestral_core.media import MEDIA_ID

from .._disk import is_writable, make_folder, read_only, store_error
from ._failures import foreign_file

APPLICATION_ID = int.from_bytes(b"Orch")
MIGRATIONS = Path(__file__).with_name("migrations")
_SMALLEST_DATABASE = 512


def connect(path: Path, mode: str) -> sqlite3.Connection:
    """Open a connection that never waits for a lock and never begins a transaction implicitly."""
    return sqlite3.connect(
        f"{path.as_uri()}?mode={mode}", uri=True, timeout=0, isolation_level=None, check_same_thread=False
    )


def open_for_writing(path: Path, has_live_owners: Callable[[], bool]) -> sqlite3.Connection:
    """Open the database, and create or migrate it. This fails as busy while another process does the same."""
    scripts = sorted(MIGRATIONS.glob("*.sql"))
    make_folder(path.parent)
    if path.exists():
        _inspect(path, len(scripts))
    connection = connect(path, "rwc")
    try:
        version = _version(connection, path, len(scripts))
        for setting in ("journal_mode = WAL", "secure_delete = ON", "fullfsync = ON", "synchronous = FULL"):
            connection.execute(f"PRAGMA {setting}")
        connection.execute(f"PRAGMA journal_size_limit = {16 * 2**20}")
        connection.execute("PRAGMA cache_size = -2560")
        if version < len(scripts):
            _migrate(connection, path, scripts, has_live_owners)
        connection.execute("PRAGMA schema_version")  # opens the log
    except BaseException:
        connection.close()
        raise
    return connection


def _inspect(path: Path, latest: int) -> None:
    """Refuse an unsuitable file before opening it for writing, which would change it or leave other files beside it."""
    if not path.is_file() or 0 < path.stat().st_size < _SMALLEST_DATABASE:
        raise foreign_file(path)
    if not is_writable(path):
        raise read_only(path)
    if Path(f"{path}-wal").exists():
        with closing(connect(path, "ro")) as connection:
            _version(connection, path, latest)


def _version(connection: sqlite3.Connection, path: Path, latest: int) -> int:
    application_id, version, tables = connection.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if application_id != APPLICATION_ID and (application_id or version or tables):
        raise foreign_file(path)
    if version > latest:
        cause = f"has schema version {version}, but this release supports {latest}. Upgrade Orchestral."
        raise store_error(path, "STORE_TOO_NEW", cause)
    return int(version)


def _migrate(
    connection: sqlite3.Connection, path: Path, scripts: Sequence[Path], has_live_owners: Callable[[], bool]
) -> None:
    connection.create_function(
        "media_ids", -1, lambda *texts: json.dumps(MEDIA_ID.findall(" ".join(filter(None, texts))))
    )
    connection.execute("BEGIN IMMEDIATE")
    version = _version(connection, path, len(scripts))
    if 0 < version < len(scripts) and has_live_owners():
        cause = "needs an upgrade, and a process with an older Orchestral is still using it. Stop that process first."
        raise store_error(path, "STORE_LOCKED", cause)
    for script in scripts[version:]:
        for statement in _statements(script.read_text(encoding="utf-8")):
            connection.execute(statement)
    connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
    connection.execute(f"PRAGMA user_version = {len(scripts)}")
    connection.execute("COMMIT")


def _statements(script: str) -> Iterator[str]:
    # `executescript` would commit first, and so release the lock.
    statement = ""
    for line in script.splitlines(keepends=True):
        statement += line
        if sqlite3.complete_statement(statement):
            yield statement
            statement = ""
    yield statement
