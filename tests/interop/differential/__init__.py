"""One editor script, played against an agent directly and through gatewayd, and the comparison of the two."""
