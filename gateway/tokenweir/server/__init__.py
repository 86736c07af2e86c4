"""The HTTP service: its routes and its processes."""
