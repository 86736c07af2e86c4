"""The model servers behind the gateway: connections, health and the choice among them."""
