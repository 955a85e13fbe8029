"""Checking, creating and migrating the schema."""

from pathlib import Path

from psycopg import sql

from orchestral_core import StoreError

from ._settings import Connection

MIGRATIONS = Path(__file__).with_name("migrations")
_MIGRATION_LOCK = -1
_LIVE_OWNERS = "SELECT 1 FROM owners WHERE NOT pg_try_advisory_xact_lock_shared(id)"


async def migrate(connection: Connection, schema: str) -> None:
    """Create or upgrade the schema in one transaction. If several workers start together, only one does it."""
    scripts = sorted(MIGRATIONS.glob("*.sql"))
    if connection.info.parameter_status("server_encoding") != "UTF8":
        raise StoreError("the database is not in UTF-8. Create one with ENCODING 'UTF8'.")
    if await _version(connection, schema, len(scripts)) == len(scripts):
        return
    async with connection.transaction():
        await connection.execute("SET LOCAL lock_timeout = 0; SET LOCAL statement_timeout = 0")
        await connection.execute("SELECT pg_advisory_xact_lock(hashtext(%s), %s)", (schema, _MIGRATION_LOCK))
        version = await _version(connection, schema, len(scripts))
        if 0 < version < len(scripts) and await (await connection.execute(_LIVE_OWNERS)).fetchone():
            message = (
                f"the schema {schema} needs an upgrade, and a process with an older Orchestral is still connected. "
                "Stop that process first."
            )
            raise StoreError(message, code="STORE_LOCKED")
        if version == 0:
            # IF NOT EXISTS would need the right to create schemas, even where an administrator has made this one.
            if not await (
                await connection.execute("SELECT 1 FROM pg_namespace WHERE nspname = %s", (schema,))
            ).fetchone():
                await connection.execute(sql.SQL("CREATE SCHEMA {}").format(sql.Identifier(schema)))
            await connection.execute("CREATE TABLE orchestral_migrations (version integer PRIMARY KEY)")
        for number, script in enumerate(scripts[version:], version + 1):
            await connection.execute(script.read_bytes())
            await connection.execute("INSERT INTO orchestral_migrations VALUES (%s)", (number,))


async def _version(connection: Connection, schema: str, latest: int) -> int:
    cursor = await connection.execute("SELECT tablename FROM pg_tables WHERE schemaname = %s", (schema,))
    tables = {name for (name,) in await cursor.fetchall()}
    if not tables:
        return 0
    if "orchestral_migrations" not in tables:
        message = f"the schema {schema} has tables that are not Orchestral's, and was not changed. Use another schema."
        raise StoreError(message, code="STORE_FOREIGN")
    query = sql.SQL("SELECT max(version) FROM {}").format(sql.Identifier(schema, "orchestral_migrations"))
    [(version,)] = await (await connection.execute(query)).fetchall()
    if version > latest:
        message = f"the schema {schema} has version {version}, but this release supports {latest}. Upgrade Orchestral."
        raise StoreError(message, code="STORE_TOO_NEW")
    return int(version)
