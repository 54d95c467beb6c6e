"""How a terminal driver answers each question of the lifecycle commands."""

import re

from outlast.testing import Choose, Keys


def wizard_rules(*, name="", template="chat", model="local:", url="", mode="code", remove=True):
    """An empty name, or nothing after the model's colon, accepts the wizard's default."""
    provider, _, model_name = model.partition(":")
    return {
        r"Name of the agent": name,
        r"Template": Choose(f"^{re.escape(template)}:"),
        r"Model provider": Choose(f"^{re.escape(provider)}:"),
        r"URL of the server": url,
        r"Model name": model_name,
        r"Deploy mode": Choose(f"^{re.escape(mode)}:"),
        r"Make it live again\?": Keys("n"),
        r"Remove all of this\?": Keys("y" if remove else "n"),
    }
