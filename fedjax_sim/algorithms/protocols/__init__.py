"""Protocols: who trains, from which model and for how long; which uploads count; and when the server steps."""
