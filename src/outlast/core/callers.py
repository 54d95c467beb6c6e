"""Who is asking, and what they may do."""

from typing import Any, Literal, get_args

import msgspec

from outlast.core.messages import Value
from outlast.core.refusals import Refusal

Permission = Literal["chat", "approve", "resolve", "override", "all_owners"]
PERMISSIONS: tuple[Permission, ...] = get_args(Permission)


class Caller(Value):
    """The party behind a request. It is stored with the turn, so `context` must be JSON data."""

    owner: str  # whose turns and conversations these are
    context: dict[str, Any] = {}  # noqa: RUF012 - msgspec copies it
    permissions: tuple[Permission, ...] = ("chat",)
    name: str | None = None  # the person or key, where an owner has several

    def __post_init__(self) -> None:
        owner = self.owner
        if not (isinstance(owner, str) and 0 < len(owner) <= 200 and owner.isprintable()):
            raise ValueError(f"An owner must be 1 to 200 printable characters, not {owner!r}.")
        try:
            msgspec.json.encode({**self.context})
        except (TypeError, ValueError, RecursionError) as error:
            raise TypeError(
                f"A caller's context is stored, so it must be a dict of JSON data ({error}). "
                "Reach live objects through ctx.deps."
            ) from None
        if unknown := [name for name in self.permissions if name not in PERMISSIONS]:
            raise ValueError(f"Unknown permissions {unknown}. Choose from {list(PERMISSIONS)}.")

    @property
    def label(self) -> str:
        """How the log names this caller."""
        return f"{self.owner}/{self.name}" if self.name else self.owner

    def sees(self, owner: str) -> bool:
        return owner == self.owner or "all_owners" in self.permissions

    def require(self, permission: Permission, action: str) -> None:
        if permission not in self.permissions:
            raise Refusal(
                "forbidden",
                "permission_denied",
                f"To {action} you need the '{permission}' permission. Ask someone who has it.",
            )


def listed_owner(caller: Caller) -> str | None:
    """Whose things this caller's lists hold. None is everyone's."""
    return None if "all_owners" in caller.permissions else caller.owner


# In-process code, and anyone on loopback while the host has no keys.
OPERATOR = Caller("local", permissions=PERMISSIONS)
