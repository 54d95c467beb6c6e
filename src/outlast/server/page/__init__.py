"""The chat page: its files, which anyone may fetch, and the few routes that only it calls."""

from outlast.server.page.files import file_routes
from outlast.server.page.routes import api_routes

__all__ = ["api_routes", "file_routes"]
