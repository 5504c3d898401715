"""Blocking clients of the daemon. Editors wait for these to start, so they import very little."""
