"""`gatewayd backup` and `gatewayd restore`. Both run in the command, never in the daemon."""
