"""The config file: its schema, how it is read, and the starter that `init` writes."""
