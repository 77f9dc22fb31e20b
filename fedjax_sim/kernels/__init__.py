"""What makes a model fast inside a compiled loop: `accelerate` swaps its layers for tuned ones."""

from fedjax_sim.kernels._rewrite import accelerate
from fedjax_sim.kernels.backend import active, using

__all__ = ["accelerate", "active", "using"]
