"""A conversation as the chat page shows it. The two ship together, so its shape may change."""

from outlast.protocols.transcript.feed import stream_transcript

__all__ = ["stream_transcript"]
