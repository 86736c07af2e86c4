"""What a gateway costs: CPU time per request, beside a bare relay and LiteLLM."""
