"""A broker's stored data, on either store."""

import shutil

from .broker import Broker
from .psql import ask


def stored_bytes(broker: Broker) -> int:
    if not broker.database_url:
        return sum(file.stat().st_size for file in broker.data_dir.rglob("*") if file.is_file())
    tables = f"pg_class WHERE relkind = 'r' AND relnamespace = 'belfry_{broker.store_name}'::regnamespace"
    return int(ask(broker.database_url, f"SELECT sum(pg_total_relation_size(oid)) FROM {tables}"))


def discard_data(broker: Broker) -> None:
    """Deletes the broker's data. RocksDB preallocates tens of megabytes for each log, which adds up over a run."""
    shutil.rmtree(broker.data_dir, ignore_errors=True)
    if broker.database_url:
        ask(broker.database_url, f"DROP SCHEMA IF EXISTS belfry_{broker.store_name} CASCADE")
