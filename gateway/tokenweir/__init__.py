"""An OpenAI-compatible gateway for teams that run vLLM."""
