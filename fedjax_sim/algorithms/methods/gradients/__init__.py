"""Methods that change the gradient that a client steps by."""
