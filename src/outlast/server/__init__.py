"""The ASGI app: authentication, limits and the routes of every protocol."""

from outlast.server.app import App, Authenticate

__all__ = ["App", "Authenticate"]
