"""Methods that change who takes part, when, and with whom."""
