"""Who is on a connection, and which sessions they may see."""
