"""Methods whose work is on the server."""
