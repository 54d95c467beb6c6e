"""Migrates a PostgreSQL database, safely even when several replicas start together."""

from outlast.store import migrations
from outlast.store.contract import StoreError
from outlast.store.postgres.connections import Connection

# One message and one transaction, so the server finishes it whatever becomes of the client.
# Waiting for a table would hold up the running replicas, so that wait is short.
MIGRATION = """
    SET LOCAL statement_timeout = 0;
    SELECT pg_advisory_xact_lock(x'6f75746c61737500'::bigint);
    SET LOCAL lock_timeout = '2s';
    SET LOCAL client_min_messages = warning;
    DO $migration$ BEGIN
        IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = 'outlast') THEN
            CREATE SCHEMA outlast;
        END IF;
        CREATE TABLE IF NOT EXISTS outlast.outlast_migrations (format bigint PRIMARY KEY);
        IF NOT EXISTS (SELECT FROM outlast.outlast_migrations WHERE format = {number}) THEN
            EXECUTE $script$ {script} $script$;
            INSERT INTO outlast.outlast_migrations VALUES ({number});
        END IF;
    END $migration$"""


async def pending_migrations(connection: Connection, name: str) -> list[tuple[int, str]]:
    encoding = connection.get_settings().server_encoding
    if encoding != "UTF8":
        raise StoreError(f"{name} has the encoding {encoding}. Create a database with UTF8.")
    stored = 0
    if await connection.fetchval("SELECT to_regclass('outlast.outlast_migrations') IS NOT NULL"):
        stored = await connection.fetchval("SELECT max(format) FROM outlast_migrations")
    return migrations.pending("postgres", stored or 0, name)


async def migrate(connection: Connection, scripts: list[tuple[int, str]]) -> None:
    for number, script in scripts:
        await connection.execute(MIGRATION.format(number=number, script=script))
