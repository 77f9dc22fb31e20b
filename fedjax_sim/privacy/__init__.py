"""Differential privacy: its three kinds, their accounting, and an audit.

A run measures a private method, and protects no real data: its noise follows from its seed.
"""

from fedjax_sim._calling import safe_for
from fedjax_sim.privacy.accounting import epsilon_of, noise_for
from fedjax_sim.privacy.auditing import Audit, audit
from fedjax_sim.privacy.kinds import Privacy, central, example, local

__all__ = ["Audit", "Privacy", "audit", "central", "epsilon_of", "example", "local", "noise_for", "safe_for"]
