"""A project's manifest, its environments, and the targets that run its releases."""
