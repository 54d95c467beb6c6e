"""Durable storage for logs, conversations, jobs and keys: one contract, on SQLite or PostgreSQL."""

from outlast.store.contract import (
    FIRST_TOKEN,
    MAX_KEY_BYTES,
    ApiKey,
    Append,
    Change,
    Delivered,
    Lease,
    Notice,
    Page,
    Reservation,
    Store,
    StoreError,
    StoreInUse,
    StoreUnavailable,
    TurnRecord,
    TurnUpdate,
    Write,
)
from outlast.store.opening import open_store

__all__ = [
    "FIRST_TOKEN",
    "MAX_KEY_BYTES",
    "ApiKey",
    "Append",
    "Change",
    "Delivered",
    "Lease",
    "Notice",
    "Page",
    "Reservation",
    "Store",
    "StoreError",
    "StoreInUse",
    "StoreUnavailable",
    "TurnRecord",
    "TurnUpdate",
    "Write",
    "open_store",
]
