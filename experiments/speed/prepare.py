"""Writes the rows and the split that every contestant gets. usage: prepare.py WORKLOAD FILE [DATA_ROOT]"""

import json
import platform
import re
import sys
import timeit
from pathlib import Path

import numpy as np
from workloads import WORKLOADS, cores

import fedjax_sim as fs


def processor() -> str:
    if sys.platform != "linux":
        return platform.processor()
    name = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return name[1] if name else platform.machine()


def matrix_product_peak(size: int = 2048) -> float:
    """The best float32 GFLOP/s of NumPy's BLAS, on all cores."""
    square = np.ones((size, size), np.float32)
    return 2 * size**3 / min(timeit.repeat(lambda: square @ square, number=1, repeat=4)) / 1e9


def main(name: str, file: str, root: str | None = None) -> None:
    workload = WORKLOADS[name]
    options = {
        "train_size": workload.train_size,
        "test_size": workload.test_size,
        "root": root and Path(root, workload.data),
    }
    data = fs.data.load(workload.data, **{key: value for key, value in options.items() if value})
    if workload.alpha:
        clients = fs.partition.label_dirichlet(data, clients=workload.clients, alpha=workload.alpha, seed=0)
    else:
        clients = fs.partition.iid(data, clients=workload.clients, seed=0)
    # Images stay bytes, which each contestant divides by 255.
    x_train, x_test = (x if x.dtype == np.uint8 else data.scaling(x) for x in (data.x_train, data.x_test))
    np.savez(
        file,
        x_train=x_train[clients.rows],
        y_train=data.y_train[clients.rows],
        x_test=x_test,
        y_test=data.y_test,
        sizes=clients.sizes,
    )
    facts = {
        "rows_trained": len(clients.rows) * workload.cohort / workload.clients,
        "rows_tested": len(x_test),
        "majority": np.bincount(data.y_test).max() / len(x_test),
        "peak_gflops": matrix_product_peak(),
        "machine": f"{processor()}, {cores()} cores",
        "python": platform.python_version(),
    }
    print(json.dumps(facts))


if __name__ == "__main__":
    main(*sys.argv[1:])
