"""Puts the parts together: `Host` runs agents, in your own process or under `outlast run`."""

from outlast.host.handle import TurnHandle, TurnResult
from outlast.host.host import Host

__all__ = ["Host", "TurnHandle", "TurnResult"]
