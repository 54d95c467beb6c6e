"""The ASGI app and what surrounds it: settings, keys, limits, logs, metrics and webhooks."""
