"""Whether a budget holds: many clients and two replicas spend it to the end."""
