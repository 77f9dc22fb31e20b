"""Methods that change what a client minimises."""
