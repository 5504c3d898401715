"""Reading a sessions.json of any size, for `sessions import`."""
