"""Run fuzz.cc under the address and undefined-behaviour sanitisers, at each vector width. CXX names the compiler.

A width whose instructions this processor lacks is compiled for the generic target. That tests its logic, not its
machine code.
"""

import argparse
import os
import subprocess
import tempfile
from pathlib import Path

from fedjax_sim.kernels import library

FLAGS = ["-std=c++17", "-O1", "-pthread", "-Wno-psabi", "-fno-sanitize-recover=all"]
INSTRUCTIONS = {"portable": [], "avx2": ["-mavx2", "-mfma"], "avx512": ["-mavx512f"]}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--builds", nargs="+", choices=INSTRUCTIONS, default=list(INSTRUCTIONS))
    parser.add_argument("--cases", default="200")
    parser.add_argument("--sanitisers", default="address,undefined", help="or `thread`, for races in shared work")
    options = parser.parse_args()
    source, headers = Path(__file__).with_name("fuzz.cc"), Path(library.__file__).with_name("cpp")
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "fuzz")
        for build in options.builds:
            target = [f"-DLANES={library.LANES[build]}", *(INSTRUCTIONS[build] if library.runs_here(build) else [])]
            print(build, *target, flush=True)
            compiler = os.environ.get("CXX", "c++")
            flags = [*FLAGS, f"-fsanitize={options.sanitisers}", *target]
            subprocess.run([compiler, *flags, f"-I{headers}", source, "-o", program], check=True)
            subprocess.run([program, options.cases], check=True)
