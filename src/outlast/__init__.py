"""Outlast: a self-hosted, durable host for AI agents."""
