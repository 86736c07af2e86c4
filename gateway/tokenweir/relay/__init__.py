"""A request from its arrival to its last byte. `pipeline` tells the story."""
