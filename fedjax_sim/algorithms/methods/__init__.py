"""The named algorithms, by family. Each uses only what `fedjax_sim.algorithms` offers to a plug-in."""
