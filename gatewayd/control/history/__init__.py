"""What happens to a journal once it is stored: it is packed, indexed and searched."""
