"""Checkpoints, which open without the code that made them, and a part at a time.

checkpoints/<round>/index.json    names and describes everything else; renamed into place last
checkpoints/arrays/<checksum>     raw arrays, shared with the checkpoint before where they have not changed
checkpoints/journal.jsonl         what each round logged, appended
"""

from fedjax_sim.runs.checkpoints._reading import Checkpoint, restore
from fedjax_sim.runs.checkpoints._saving import Saver

__all__ = ["Checkpoint", "Saver", "restore"]
