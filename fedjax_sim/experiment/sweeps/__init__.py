"""Many runs from one config: the grid, the workers that run it, and the folder that holds it."""
