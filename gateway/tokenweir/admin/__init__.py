"""What operators do through /admin and the CLI alike. A mistake raises ValueError."""
