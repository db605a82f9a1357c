"""The SQLite file: creating it, recognising it, and transactions."""

import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

from amplifier_agent.awm.errors import INTERNAL_ERROR, AwmError
from amplifier_agent.core.errors import describe_os_error
from amplifier_agent.core.program import update_advice

SCHEMA_VERSION = 1
BUSY_SECONDS = 60
_APPLICATION_ID = b"aawm"

# A record is the JSON in `body`. The other columns are for lookups.
_SCHEMA = """
CREATE TABLE receipts (project, id, updated_at, search, body, PRIMARY KEY (project, id));
CREATE INDEX receipts_by_time ON receipts (project, updated_at);
CREATE TABLE baselines (project, receipt, body, PRIMARY KEY (project, receipt));
CREATE TABLE plans (
    project, receipt, status, kind, updated_at, search, body, PRIMARY KEY (project, receipt));
CREATE INDEX plans_by_time ON plans (project, updated_at, status, kind);
CREATE TABLE verifications (id INTEGER PRIMARY KEY, project, receipt, body);
CREATE INDEX verifications_by_receipt ON verifications (project, receipt);
CREATE TABLE attempts (id INTEGER PRIMARY KEY, project, receipt, body);
CREATE INDEX attempts_by_receipt ON attempts (project, receipt);
CREATE TABLE runs (id INTEGER PRIMARY KEY, project, receipt, updated_at, search, body);
CREATE INDEX runs_by_receipt ON runs (project, receipt);
CREATE INDEX runs_by_time ON runs (project, updated_at);
CREATE TABLE pointers (project, address BLOB, body, PRIMARY KEY (project, address));
CREATE TABLE sessions (project, id, body, PRIMARY KEY (project, id))
"""

# Closing any descriptor of a file drops every lock that the process holds on it, so one thread
# must not read the header while another is in a transaction.
_PROCESS_LOCK = threading.Lock()


@contextmanager
def transaction(path: str, write: bool) -> Iterator[sqlite3.Connection]:
    """Commit the block's changes atomically. Reading never creates the file."""
    try:
        with _PROCESS_LOCK, closing(_connect(path, write)) as connection:
            connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            yield connection
            connection.execute("COMMIT")
    except (sqlite3.Error, OSError) as error:
        reason = describe_os_error(error) if isinstance(error, OSError) else error
        raise AwmError(
            INTERNAL_ERROR,
            f"The database {path} cannot be used: {reason}. Check its permissions and the free "
            "space. If it is damaged, move it aside or set AWM_SQLITE_PATH to a new file.",
        ) from error


def _connect(path: str, write: bool) -> sqlite3.Connection:
    if is_foreign(path):
        raise AwmError(
            INTERNAL_ERROR,
            f"{path} was not written by this program, so it is left as it is. If it is the "
            "original awm's, run `awm import`. Otherwise move it aside, together with its -wal "
            "and -shm files, or set AWM_SQLITE_PATH to a new file, such as .awm/agent.db.",
        )
    if write or (os.path.exists(path) and os.path.getsize(path)):
        os.makedirs(os.path.dirname(path), exist_ok=True)
    else:
        path = ":memory:"
    connection = sqlite3.connect(path, timeout=BUSY_SECONDS, isolation_level=None)
    try:
        _set_up(connection, path)
    except BaseException:
        connection.close()
        raise
    return connection


def is_foreign(path: str) -> bool:
    """Reads the header itself: merely opening a database in SQLite can write to it."""
    try:
        with open(path, "rb") as file:
            header = file.read(72)
    except FileNotFoundError:
        return False
    return bool(header) and header[68:] != _APPLICATION_ID


def _set_up(connection: sqlite3.Connection, path: str) -> None:
    def version() -> int:
        return int(connection.execute("PRAGMA user_version").fetchone()[0])

    if not version():
        connection.execute("BEGIN IMMEDIATE")
        if not version():
            for statement in _SCHEMA.split(";"):
                connection.execute(statement)
            connection.execute(f"PRAGMA application_id = 0x{_APPLICATION_ID.hex()}")
            connection.execute(f"PRAGMA user_version = {SCHEMA_VERSION}")
        connection.execute("COMMIT")
    if version() > SCHEMA_VERSION:
        raise AwmError(
            INTERNAL_ERROR,
            f"{path} was written by a newer release (format {version()}; this one reads "
            f"{SCHEMA_VERSION}). {update_advice()}",
        )
    # WAL is enabled last, so that the application id is in the main file. The switch does not wait
    # for other connections; if one blocks it, the next connection tries again.
    with suppress(sqlite3.OperationalError):
        connection.execute("PRAGMA journal_mode = WAL")
