"""Builds the C++ kernels, once for each instruction set.

If that fails, the install goes on and XLA does the work, unless FEDJAX_SIM_KERNEL is `native`.
"""

import os
import platform
from importlib.util import find_spec
from pathlib import Path

from setuptools import Extension, setup

SOURCE = Path("fedjax_sim/kernels/cpp")
FLAGS = ["-std=c++17", "-O3", "-g0", "-ffp-contract=fast", "-fno-wrapv", "-fvisibility=hidden"]
BUILDS = {"portable": []}
if platform.machine().lower() in ("x86_64", "amd64"):
    BUILDS["avx2"] = ["-mavx2", "-mfma", "-mbmi", "-mtune=skylake"]
    BUILDS["avx512"] = ["-mavx512f", "-mfma", "-mbmi", "-mtune=skylake-avx512"]

jaxlib = find_spec("jaxlib")
headers = [f"-isystem{Path(folder, 'include')}" for folder in (jaxlib.submodule_search_locations if jaxlib else [])]

# Separate libraries, so that the linker cannot hand one build's inline functions to another's callers.
setup(
    ext_modules=[
        Extension(
            f"fedjax_sim.kernels._lib_{name}",
            sources=[(SOURCE / "builds" / f"{name}.cc").as_posix()],
            depends=sorted(header.as_posix() for header in SOURCE.glob("*.h")),
            extra_compile_args=FLAGS + headers + flags,
            language="c++",
            optional=os.environ.get("FEDJAX_SIM_KERNEL", "").strip().lower() != "native",
            py_limited_api=True,  # ctypes opens them, and they call nothing in Python, so they serve every version
        )
        for name, flags in BUILDS.items()
    ],
    options={"build_ext": {"parallel": len(BUILDS)}},
)
