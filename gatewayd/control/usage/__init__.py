"""Tokens and cost, as the agents reported them."""
