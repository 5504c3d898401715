"""JSON-RPC: the peer, its framings and the listeners. Knows nothing of sessions."""
