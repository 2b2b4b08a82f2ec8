"""ReadState and encoding `flights`, against a plain polars.read_csv that is given the right options."""

import gzip
import multiprocessing
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import polars as pl

from gbmtune.data.inference import make_dataset
from gbmtune.data.roles import Roles


def plain(path: Path) -> object:
    return pl.read_csv(path, null_values="NA", try_parse_dates=True)


def plain_without_dates(path: Path) -> object:
    return pl.read_csv(path, null_values="NA")


def ours(path: Path) -> object:
    return make_dataset(path, Roles("arr_delay"))


def measure(read: Callable[[Path], object], path: Path, repeats: int) -> tuple[float, float]:
    """The best time in seconds, and the peak memory in MB that the first read adds to the process."""
    before, times, peak = peak_memory(), [], 0.0
    for _ in range(repeats):
        start = time.perf_counter()
        read(path)
        times.append(time.perf_counter() - start)
        peak = peak or peak_memory() - before
    return min(times), peak


def peak_memory() -> float:
    """From Linux's own count: getrusage would include the parent's peak."""
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def main(data: Path, repeats: int = 4) -> None:
    """Time reading and encoding flights, as published, unpacked, and at ten times the size."""
    published = data / "flights.csv.gz"
    header, _, rows = gzip.decompress(published.read_bytes()).partition(b"\n")
    with tempfile.TemporaryDirectory() as folder:
        files = {"flights.csv.gz": published}
        for name, copies in (("flights.csv", 1), ("flights.csv x 10", 10)):
            files[name] = Path(folder, f"{copies}.csv")
            files[name].write_bytes(header + b"\n" + rows * copies)
        print("| File | read_csv | read_csv, dates left as text | Ours | Ratio | Ratio, dates as text | Our memory |")
        print("|---|---|---|---|---|---|---|")
        for name, path in files.items():
            results = []
            for read in (plain, plain_without_dates, ours):
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                    results.append(process.submit(measure, read, path, repeats).result())
            (dated, _), (undated, _), (seconds, memory) = results
            times = f"{dated:.2f} s | {undated:.2f} s | {seconds:.2f} s"
            print(f"| {name} | {times} | {seconds / dated:.1f} | {seconds / undated:.1f} | {memory:,.0f} MB |")
