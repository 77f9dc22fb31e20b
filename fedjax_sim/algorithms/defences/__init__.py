"""Robust aggregators, and the steps that go before them.

They work in NumPy, whose sort is many times faster on a CPU than XLA's. They skip clients of zero weight, and take a
non-finite update for the farthest and the longest.
"""
