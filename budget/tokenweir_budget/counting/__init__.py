"""How many tokens a prompt holds: a quick bound, an estimate, or a count."""
