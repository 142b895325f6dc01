"""Time the readers of samples beside NumPy and Pillow, and see that their memory does not grow with the count.

python benchmarks/data_readers.py [--samples 100]
"""

import argparse
import tempfile
import time
import tracemalloc
from collections import deque
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

from fqtool.core.data.sources import open_samples
from fqtool.core.graph.signatures import EntryPoint, InputSpec

SHAPE = (224, 224, 3)
COLUMNS = 640


def write_forms(folder: Path, count: int) -> dict[Path, Callable[[Path], object]]:
    """Each form of the data, with the usual way to load all of it."""
    pixels = np.random.default_rng(0).integers(0, 256, (count, *SHAPE), np.uint8)
    values = pixels.astype(np.float32)
    np.save(folder / "plain.npy", values)
    np.save(folder / "fortran.npy", np.asfortranarray(values))
    np.savez(folder / "plain.npz", x=values)
    np.savez_compressed(folder / "packed.npz", x=values // 64)
    np.savetxt(folder / "table.csv", values.reshape(-1)[: 10 * count * COLUMNS].reshape(-1, COLUMNS) / 7, "%.6g", ",")
    (folder / "photos").mkdir()
    for number, image in enumerate(pixels):
        Image.fromarray(image).resize((1280, 960)).save(folder / "photos" / f"{number}.jpg")
    return {
        folder / "plain.npy": np.load,
        folder / "fortran.npy": lambda path: np.ascontiguousarray(np.load(path)),
        folder / "plain.npz": lambda path: np.load(path)["x"],
        folder / "packed.npz": lambda path: np.load(path)["x"],
        folder / "table.csv": lambda path: np.loadtxt(path, delimiter=","),
        folder / "photos": lambda path: [
            np.asarray(Image.open(file).resize(SHAPE[:2], Image.Resampling.BILINEAR), "f4") for file in path.iterdir()
        ],
    }


def stream(path: Path) -> None:
    shape = (1, COLUMNS) if path.suffix == ".csv" else (1, *SHAPE)
    entry = EntryPoint("", (InputSpec("x", "x", np.dtype(np.float32), shape, (False,) * len(shape)),))
    deque(open_samples(path, [entry]).samples, maxlen=0)


def seconds(read: Callable[[Path], object], path: Path) -> float:
    times = []
    for _ in range(3):
        start = time.perf_counter()
        read(path)
        times.append(time.perf_counter() - start)
    return min(times)


def peak_megabytes(path: Path) -> float:
    tracemalloc.start()
    stream(path)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=100)
    count = parser.parse_args().samples
    print(f"{'form':12} {'fqtool s':>9} {'peer s':>7} {'ratio':>6} {'peak MB of arrays':>18}")
    with tempfile.TemporaryDirectory() as folder:
        for path, peer in write_forms(Path(folder), count).items():
            ours, theirs = seconds(stream, path), seconds(peer, path)
            print(f"{path.name:12} {ours:9.3f} {theirs:7.3f} {ours / theirs:6.2f} {peak_megabytes(path):18.1f}")


if __name__ == "__main__":
    main()
