"""What an environment has on record. Each resource is written here before it is created."""

import time
from typing import Annotated

from msgspec import Meta, Struct

from outlast.deploy.manifest import Engine

FORMAT = 2  # which adds `Release.database_format`

Id = Annotated[str, Meta(pattern=r"^[0-9a-f]{12}\Z")]  # it becomes part of paths that are deleted


class Settings(Struct, frozen=True):
    """What `provision` decides. A host gets them when it is next deployed."""

    host: str
    port: int
    postgres_url: str | None
    variables: dict[str, str]

    def __repr__(self) -> str:
        return f"Settings({self.host}:{self.port})"  # the rest is secret

    @property
    def address(self) -> tuple[str, int]:
        """Where this machine reaches the host."""
        return {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host, self.host), self.port

    @property
    def url(self) -> str:
        host, port = self.address
        return f"http://{f'[{host}]' if ':' in host else host}:{port}/v1"


class Profile(Struct, frozen=True):
    """What a release's check found out about its Host."""

    grace_s: float = 20
    agents: list[str] = []


class Release(Struct):
    id: Id
    created_at: int
    extras: list[str]
    ready_timeout_s: float
    image: str | None = None
    engine: Engine | None = None  # None for code, and for an image that was built elsewhere
    built: bool = False
    database_format: int = 1  # what it migrates to, and the newest that it opens
    hands_over: bool = False  # its host can take its port from the door, and run beside another
    profile: Profile | None = None


class Cluster(Struct, frozen=True):
    context: str
    namespace: str
    replicas: int
    registry: str | None = None


class Launch(Struct, frozen=True):
    """A release together with the settings that it runs under."""

    release: Id
    settings: Settings
    cluster: Cluster | None = None


class State(Struct, kw_only=True):
    format: int = FORMAT
    id: Id  # marks the environment's processes, containers and Kubernetes objects
    name: str  # fixed when first provisioned, so that renaming the project orphans nothing
    folder: str
    api_key: str
    settings: Settings
    provisioned: bool = False
    created_schemas: list[str] = []  # the PostgreSQL URLs where Outlast had no tables before
    cluster: Cluster | None = None
    releases: dict[Id, Release] = {}
    live: Launch | None = None  # the last that became ready
    switching: bool = False  # something other than `live` may be running
    switching_forward: bool = False  # the last switch that began was to a newer release
    moved: bool = False  # the project has, since its host was started
    previous: Id | None = None
    rolled_back: bool = False
    rolled_back_from: Id | None = None  # until it is made live again; `down` keeps it
    live_since: int | None = None  # None in the records of earlier versions
    stopped: bool = False  # by `stop`, and nothing has been started since

    def make_live(self, launch: Launch, *, is_rollback: bool) -> None:
        old = self.live.release if self.live else None
        if old != launch.release:
            self.live_since = int(time.time())
            if old:
                self.previous, self.rolled_back = None if is_rollback else old, is_rollback
            if is_rollback or self.rolled_back_from == launch.release:
                self.rolled_back_from = old if is_rollback else None
        self.live = launch

    def __repr__(self) -> str:
        return f"State({self.id})"
