"""What a release's check tells the deployer about its Host, and how long that takes to stop."""

import math
from contextlib import suppress
from typing import TYPE_CHECKING

import msgspec

from outlast.deploy.state import Profile, Release, Settings, State

if TYPE_CHECKING:
    from outlast.host import Host

PREFIX = "Profile: "
AFTER_GRACE_S = 15  # a host promises to be gone within 10 s of its grace period's end
LONGEST_GRACE_S = 7 * 86_400


def line(host: "Host") -> str:
    profile = Profile(min(host.settings.grace_s, LONGEST_GRACE_S), list(host._hosted))
    return PREFIX + msgspec.json.encode(profile).decode()


def find(output: str) -> Profile | None:
    """The check of an older release prints none."""
    for said in reversed(output.splitlines()):
        with suppress(msgspec.DecodeError):
            return msgspec.json.decode(said.partition(PREFIX)[2], type=Profile)
    return None


def drain_s(release: Release | None, settings: Settings) -> int:
    """From SIGTERM until the host has let go of all its turns, at the most."""
    grace_s = ((release and release.profile) or Profile()).grace_s
    with suppress(KeyError, ValueError):  # a host with a bad value does not start
        grace_s = max(0, min(float(settings.variables["OUTLAST_GRACE_S"]), LONGEST_GRACE_S))
    return math.ceil(grace_s) + AFTER_GRACE_S


def longest_drain_s(state: State) -> int:
    """Of whatever may be running, which after an interruption need not be what is live."""
    settings = [state.settings, *([state.live.settings] if state.live else [])]
    each = (drain_s(release, one) for release in state.releases.values() for one in settings)
    return max(each, default=drain_s(None, state.settings))
