"""The turn rules, as pure functions over the event log. No I/O, clock or randomness."""
