"""One module for each part of the report. Its `run` takes the upstream, and prints tables."""
