"""Migrates a PostgreSQL database, safely even when several replicas start together."""

import hashlib
from functools import cache
from pathlib import Path

from outlast.store import migrations
from outlast.store.contract import StoreError
from outlast.store.postgres.connections import Connection

REVISION = 1  # of procedures.sql

LOCK_MIGRATIONS = "SELECT pg_advisory_xact_lock(x'6f75746c61737500'::bigint)"

# One message and one transaction, so the server finishes it whatever becomes of the client.
# Waiting for a table would hold up the running replicas, so that wait is short.
UPGRADE = """
    SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    SET LOCAL statement_timeout = 0;
    SET LOCAL lock_timeout = 0;
    SET LOCAL search_path = outlast;
    SET LOCAL synchronous_commit = on;
    SET LOCAL client_min_messages = warning;
    {lock};
    SET LOCAL lock_timeout = '2s';
    DO $upgrade$
    DECLARE
        stored bigint;
    BEGIN
        IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = 'outlast') THEN
            CREATE SCHEMA outlast;
        END IF;
        CREATE TABLE IF NOT EXISTS outlast_migrations (format bigint PRIMARY KEY);
        SELECT coalesce(max(format), 0) INTO stored FROM outlast_migrations;
        IF stored > {format} THEN
            RETURN;
        END IF;
        {migrations}

        IF NOT EXISTS (
            SELECT FROM outlast_procedures WHERE revision > {revision} OR digest = '{digest}'
        ) THEN
            EXECUTE $script$ {procedures} $script$;
            DELETE FROM outlast_procedures;
            INSERT INTO outlast_procedures VALUES ({revision}, '{digest}');
        END IF;

        -- A new database has no older replica. On any other, their silence counts from now.
        IF stored < {format} THEN
            INSERT INTO outlast_releases (format) SELECT format FROM outlast_migrations
            ON CONFLICT DO NOTHING;
            UPDATE outlast_releases SET
                fenced = fenced OR stored = 0,
                heard_at = extract(epoch FROM clock_timestamp()) * 1000
            WHERE format < {format};
        END IF;
    END $upgrade$"""

MIGRATION = """
        IF stored < {number} THEN
            EXECUTE $script$ {script} $script$;
            INSERT INTO outlast_migrations VALUES ({number});
        END IF;"""


@cache
def _procedures() -> tuple[str, str]:
    """The text, and its digest."""
    text = Path(__file__).with_name("procedures.sql").read_text("utf-8")
    return text, hashlib.sha256(text.encode()).hexdigest()


async def migrated_format(connection: Connection) -> int:
    if await connection.fetchval("SELECT to_regclass('outlast.outlast_migrations') IS NULL"):
        return 0
    return await connection.fetchval("SELECT max(format) FROM outlast.outlast_migrations") or 0


async def pending_migrations(connection: Connection, name: str) -> str | None:
    """The SQL that brings tables and procedures up to this release, or None if they are."""
    encoding = connection.get_settings().server_encoding
    if encoding != "UTF8":
        raise StoreError(f"{name} has the encoding {encoding}. Create a database with UTF8.")
    scripts = migrations.pending("postgres", await migrated_format(connection), name)
    procedures, digest = _procedures()
    if not scripts and await connection.fetchval(
        "SELECT revision > $1 OR digest = $2 FROM outlast.outlast_procedures", REVISION, digest
    ):
        return None
    return UPGRADE.format(
        lock=LOCK_MIGRATIONS,
        format=migrations.FORMAT,
        migrations="".join(MIGRATION.format(number=n, script=script) for n, script in scripts),
        procedures=procedures,
        revision=REVISION,
        digest=digest,
    )


async def migrate(connection: Connection, pending: str | None) -> None:
    if pending:
        await connection.execute(pending)
