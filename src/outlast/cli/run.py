"""`outlast run`: serve the agents of a file."""

import runpy
from pathlib import Path

import uvicorn

from outlast.agent import Agent
from outlast.host import Host


def run(
    path: Path, host: str = "127.0.0.1", port: int = 8088, database: str = "outlast.db"
) -> None:
    """Serve the agents of a file."""
    defined = runpy.run_path(str(path)).values()
    hosts = [value for value in defined if isinstance(value, Host)]
    served = hosts[0] if hosts else Host(value for value in defined if isinstance(value, Agent))
    served.database = database
    uvicorn.run(served.app, host=host, port=port, access_log=False, timeout_graceful_shutdown=1)
