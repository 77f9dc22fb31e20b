"""The names of `algorithms.Parts`, for code that must not import JAX. A test holds the two together."""

NAMED_PARTS = ("protocol", "selection", "preaggregator", "aggregator", "server")
"""The parts that a config replaces by naming another. Its local rule comes with its `algorithm`."""

METHOD_KEYS = ("algorithm", *NAMED_PARTS, "weighting")
"""All the keys of a config that make up its algorithm."""
