"""A customer asks for a refund, and a member of staff approves it before any money moves."""

import sqlite3
from contextlib import closing

from outlast import Agent, ToolContext, ToolError

# By customer, which is the owner of the API key, and then by number.
ORDERS = {
    "alice": {17: {"item": "a blue teapot", "euros": 24}},
    "bob": {18: {"item": "two mugs", "euros": 16}},
}

agent = Agent(
    "refunds",
    model="openai-chat:gpt-4o-mini",
    instructions="You handle refunds for a small shop. Check the customer's orders first.",
)


@agent.tool(idempotent=True)
def list_orders(ctx: ToolContext) -> dict:
    """List this customer's orders by number."""
    return ORDERS.get(ctx.caller.owner, {})


@agent.tool(approval=True, idempotent=True)
def refund(order: int, reason: str, ctx: ToolContext) -> str:
    """Pay an order back in full. A member of staff confirms this first.

    Args:
        order: The order's number.
        reason: Why the customer wants it, for the person who confirms.
    """
    # Whoever approved, `ctx.caller` is still the customer who asked.
    found = list_orders(ctx).get(order)
    if found is None:
        raise ToolError(f"This customer has no order {order}.")
    pay_back(order, found["euros"], ctx.idempotency_key)
    return f"Refunded {found['euros']} euros."


def pay_back(order: int, euros: int, key: str) -> None:
    """Stands for your payment provider. A repeat under the same key pays nothing more."""
    with closing(sqlite3.connect("payments.db")) as db, db:
        db.execute("CREATE TABLE IF NOT EXISTS refunds (order_id PRIMARY KEY, euros, key)")
        db.execute("INSERT OR IGNORE INTO refunds VALUES (?, ?, ?)", (order, euros, key))
        (paid_under,) = db.execute("SELECT key FROM refunds WHERE order_id = ?", [order]).fetchone()
    if paid_under != key:
        raise ToolError(f"Order {order} has been refunded already.")
