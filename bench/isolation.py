"""Moves the benchmark into a network that has only loopback, so that no server can call out."""

import fcntl
import os
import socket
import struct
import subprocess
import sys

_SET_INTERFACE_FLAGS = 0x8914
_UP = 0x1
_MARK = "BENCH_IS_ISOLATED"


def is_inside():
    return _MARK in os.environ


def enter():
    """Starts this program again in a new namespace. There, it brings loopback up and returns."""
    if is_inside():
        with socket.socket() as handle:
            fcntl.ioctl(handle, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))
        return
    unshare = ["unshare", "--net"]
    if os.geteuid() != 0:  # PostgreSQL refuses to run as root, even as a mapped one
        unshare += ["--map-current-user", "--keep-caps"]
    if sys.platform != "linux" or subprocess.run([*unshare, "true"]).returncode:
        sys.exit("The benchmark needs Linux, and the right to make a network with `unshare`.")
    os.execvpe("unshare", [*unshare, sys.executable, *sys.orig_argv[1:]], os.environ | {_MARK: "1"})
