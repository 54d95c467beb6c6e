"""Translates requests into commands, and logs into what each protocol shows. No turn rules."""
