"""Runs: their states, each session's queue, and the turn that carries one out."""
