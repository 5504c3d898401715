"""The running service: start-up, connections, HTTP routes, logs and shutdown."""
