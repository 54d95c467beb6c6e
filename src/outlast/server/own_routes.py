"""The routes that an app serves beside its host's, such as its front end."""

from collections.abc import Iterable

from starlette.applications import Starlette
from starlette.routing import BaseRoute, Match, Mount, Route, WebSocketRoute
from starlette.types import Scope

# Clients, deploys and monitoring rely on these, so not even a Mount at "/" takes them.
_RESERVED = ("/v1", "/readiness", "/metrics")


class OwnRoutes:
    """They come before the host's, and do not pass its gate."""

    def __init__(self, routes: Iterable[BaseRoute]) -> None:
        self._routes = [_checked(each) for each in _listed(routes)]
        self.app = Starlette(routes=self._routes)

    def matches(self, scope: Scope) -> bool:
        if not self._routes or _is_reserved(scope["path"].removeprefix(scope.get("root_path", ""))):
            return False
        return any(_takes(route, scope) for route in self._routes)


def _takes(route: BaseRoute, scope: Scope) -> bool:
    """A mount also takes its path without the slash, which Starlette then redirects."""
    if isinstance(route, Mount) and route.matches(scope)[0] == Match.NONE:
        scope = {**scope, "path": f"{scope['path']}/"}
    return route.matches(scope)[0] != Match.NONE


def _is_reserved(path: str) -> bool:
    return any(path == each or path.startswith(f"{each}/") for each in _RESERVED)


def _listed(routes: object) -> Iterable[object]:
    return routes if isinstance(routes, Iterable) else [None]


def _checked(route: object) -> BaseRoute:
    if not isinstance(route, BaseRoute):
        raise TypeError(
            "routes takes a list of Starlette's routes, as in "
            "routes=[Route('/shop', page), Mount('/api', app)]."
        )
    if isinstance(route, Route | WebSocketRoute | Mount) and _is_reserved(route.path):
        raise ValueError(
            f"The route {route.path!r} would never be reached: {', '.join(_RESERVED)} and the "
            "paths below them are the host's. Give it another path."
        )
    return route
