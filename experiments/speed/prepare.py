"""Writes the rows and the split that every contestant gets. usage: prepare.py WORKLOAD FILE [DATA_ROOT]"""

import json
import platform
import re
import sys
import sysconfig
import timeit
import tokenize
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from workloads import TEXT_LENGTH, WORKLOADS, Workload, cores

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


def loaded(workload: Workload, root: str | None) -> fs.data.Dataset:
    options = {
        "train_size": workload.train_size,
        "test_size": workload.test_size,
        "root": root and Path(root, workload.data),
    }
    return fs.data.load(workload.data, **{key: value for key, value in options.items() if value})


def prose_or_code(workload: Workload) -> fs.data.Dataset:
    """Real text that every Python has: is a stretch of characters from its manual, or from its library's code?"""
    modules = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))[:40]
    code = (
        token.string
        for file in modules
        for token in _tokens(file)
        if token.type not in (tokenize.STRING, tokenize.COMMENT)
    )
    count, parts = (workload.train_size + workload.test_size) // 2, []
    for text in " ".join(topics.values()), " ".join(code):
        characters = np.frombuffer(" ".join(text.split()).encode("ascii", "ignore"), np.uint8)
        parts.append(characters[: count * TEXT_LENGTH].reshape(count, TEXT_LENGTH).astype(np.int32) - ord(" "))
    order = np.random.default_rng(0).permutation(2 * count)
    x, y = np.concatenate(parts)[order], order // count
    return fs.data.from_arrays(
        x[: workload.train_size], y[: workload.train_size], x[workload.train_size :], y[workload.train_size :]
    )


def _tokens(file: Path) -> list[tokenize.TokenInfo]:
    with tokenize.open(file) as source:
        return list(tokenize.generate_tokens(source.readline))


def main(name: str, file: str, root: str | None = None) -> None:
    workload = WORKLOADS[name]
    data = prose_or_code(workload) if workload.data == "text" else loaded(workload, root)
    if workload.alpha:
        clients = fs.partition.label_dirichlet(data, clients=workload.clients, alpha=workload.alpha, seed=0)
    else:
        clients = fs.partition.iid(data, clients=workload.clients, seed=0)
    # Images stay bytes, which each contestant divides by 255, and tokens stay integers.
    x_train, x_test = (data.scaling(x) if x.dtype.kind == "f" else x for x in (data.x_train, data.x_test))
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
