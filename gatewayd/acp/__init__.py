"""The ACP face: towards editors, gatewayd is an agent."""
