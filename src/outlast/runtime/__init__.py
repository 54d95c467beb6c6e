"""Runs turns: admission, workers, leases, group commit and live feeds. The core decides."""

from outlast.runtime.admission import Accepted, NewTurn
from outlast.runtime.environment import Environment, Tuning
from outlast.runtime.repeats import Identity
from outlast.runtime.runtime import Runtime

__all__ = ["Accepted", "Environment", "Identity", "NewTurn", "Runtime", "Tuning"]
