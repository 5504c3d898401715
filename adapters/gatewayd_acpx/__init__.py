"""The "acpx" backend: each ACP agent runs as a local process, under a lease and a wrapper."""
