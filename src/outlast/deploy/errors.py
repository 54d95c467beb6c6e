"""What goes wrong between `init` and `down`. Each message names the cause and the next step."""


class DeployError(Exception):
    """The command was refused, or the project is not fit for it."""


class DeployFailed(DeployError):
    """The work was begun and did not succeed."""
