"""OpenAI's Responses API, with its conversations."""
