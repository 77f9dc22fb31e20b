"""Check each backbone's features against timm's on the same weights, and time both. Exits 1 if they differ.

    python experiments/backbones/compare.py --torch-python PYTHON_WITH_TIMM [--size 224] [--images 64] [BACKBONE ...]

Both start from the same 32×32 uint8 images, so resizing and normalisation are checked and timed too.
A backbone that cannot be downloaded is checked on random weights that timm makes, and its row says so.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import fedjax_sim as fs
from fedjax_sim.data.dataset import Scaling
from fedjax_sim.models._backbones import BACKBONES
from fedjax_sim.models._transfer import _weights_file, frozen_features

TOLERANCE = 1e-3  # of the largest feature


def timed(model, images):
    wall, cpu = time.perf_counter(), time.process_time()
    features = frozen_features(model, images, Scaling(255), cache=False)
    return features, np.array([time.perf_counter() - wall, time.process_time() - cpu])


def compare(backbone, options, folder):
    images = np.random.default_rng(0).integers(0, 256, (options.images, 32, 32, 3), np.uint8)
    np.save(folder / "images.npy", images)
    weights = folder / "weights.safetensors"
    try:
        shutil.copy(_weights_file(fs.models.Transfer(backbone=backbone)), weights)
        source = "ImageNet"
    except fs.InputError:
        source = "random"
    command = [options.torch_python, Path(__file__).with_name("with_timm.py"), backbone, folder, str(options.size)]
    theirs = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)

    model = fs.models.Transfer(backbone=backbone, weights=weights, size=options.size)
    _, (start_up, _) = timed(model, images[:1])
    # A difference of two calls, so that reading the weights is left out, as it is for timm.
    features, once = timed(model, images)
    _, twice = timed(model, np.concatenate([images, images]))
    ours = (twice - once) / len(images)
    expected = np.load(folder / "features.npy")
    error = np.abs(features - expected).max() / np.abs(expected).max()
    times = " | ".join(f"{1e3 * wall:.1f} ({1e3 * cpu:.1f})" for wall, cpu in (ours, theirs))
    print(f"| {backbone} | {source} | {error:.0e} | {times} | {theirs[0] / ours[0]:.2f} | {start_up:.1f} |", flush=True)
    return error < TOLERANCE


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("backbones", nargs="*", default=list(BACKBONES))
    parser.add_argument("--torch-python", default=sys.executable)
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--images", type=int, default=96)
    options = parser.parse_args()
    print("| Backbone | Weights | Error | Ours, ms per image (CPU) | timm | Speed-up | Our start-up, s |")
    print("|---" * 7 + "|")
    agree = []
    for backbone in options.backbones:
        with tempfile.TemporaryDirectory() as folder:
            agree.append(compare(backbone, options, Path(folder)))
    return 0 if all(agree) else 1


if __name__ == "__main__":
    sys.exit(main())
