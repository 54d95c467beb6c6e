"""`outlast run --open`: shows the page in the user's browser."""

import os
import sys
import threading
import webbrowser


def open_page(url: str) -> None:
    """Does nothing without a desktop, where a text browser would take over the terminal."""
    on_mac = sys.platform == "darwin" and not os.environ.get("SSH_CONNECTION")
    if on_mac or os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"):
        # Some browsers return only when they are closed.
        threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()
