"""Cross-compile the kernels for 64-bit Arm, and run fuzz.cc on them under qemu-user.

The arguments are the compiler's command, such as `aarch64-linux-gnu-g++` or `clang++ --target=aarch64-linux-gnu`.
"""

import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

FLAGS = ["-std=c++17", "-O3", "-ffp-contract=fast", "-fno-wrapv"]  # those of setup.py that change the machine code
CASES = "200"

if __name__ == "__main__":
    compiler = [*sys.argv[1:], *FLAGS]
    fuzz = Path(__file__).with_name("fuzz.cc")
    kernels = Path(__file__).parents[2] / "fedjax_sim/kernels/cpp"
    xla_headers = Path(find_spec("jaxlib").origin).with_name("include")
    with tempfile.TemporaryDirectory() as folder:
        library, program = Path(folder, "library.so"), Path(folder, "fuzz")
        as_library = ["-shared", "-fPIC", "-Wl,--no-undefined", f"-isystem{xla_headers}"]
        subprocess.run([*compiler, *as_library, kernels / "builds/portable.cc", "-o", library], check=True)
        subprocess.run([*compiler, "-static", "-pthread", "-DLANES=4", f"-I{kernels}", fuzz, "-o", program], check=True)
        subprocess.run(["qemu-aarch64", program, CASES], check=True)
