"""Methods that leave each client with a model of its own."""
