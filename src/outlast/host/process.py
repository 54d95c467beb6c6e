"""Process-wide settings, which `outlast run` makes. An app that mounts a host makes its own."""

import contextlib
import gc
import resource

OPEN_FILES = 65_536


def prepare_for_load() -> None:
    # A running turn holds two sockets, and the usual soft limit is 1,024 or less.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, OPEN_FILES)
    if 0 <= soft < wanted:
        with contextlib.suppress(ValueError, OSError):  # macOS may allow fewer than it says
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
    # With its defaults, the collector takes a seventh of a short turn's time. Most of that goes on
    # modules, and on objects that would have been freed a moment later. A full collection under
    # 1,000 turns stops them all for 0.15 s, and turns leave it next to nothing to find.
    gc.freeze()
    gc.set_threshold(50_000, 1, 10)
