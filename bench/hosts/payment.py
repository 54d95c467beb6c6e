"""The peers' tool. Each run leaves a line in the file `effects`, and lasts while `hold` exists."""

import asyncio
from pathlib import Path


async def pay(tag: str) -> str:
    """Pay someone."""
    with Path("effects").open("a") as effects:
        effects.write(f"{tag}\n")
    while Path("hold").exists():
        await asyncio.sleep(0.01)
    return "Paid."
