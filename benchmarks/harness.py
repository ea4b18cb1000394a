"""Time each contender of a case in its own process, and compare the results."""

import json
import os
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

DASKCLUSTER = "daskcluster"
_MAX_TIMED_RUNS = 7
_TARGET_SECONDS = 8.0
_MAX_WARMUP_SECONDS = 30.0  # A longer first run is not repeated, since warm-up is negligible in it.
# Some machines set these variables, which slow down the BLAS of the other libraries.
_BLAS_VARIABLES = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "OPENBLAS_NUM_THREADS")

#: Arrays and scalars by name. It is passed between processes as an `.npz` file.
type Result = dict[str, Any]
#: The function that is timed.
type Workload = Callable[[], Result]
#: Takes the data directory, does the untimed imports and loading, and returns the workload.
type Contender = Callable[[Path], Workload]


@dataclass(frozen=True)
class Case:
    """One workload, and the implementations of it that are compared."""

    name: str
    description: str
    #: Writes the input into the data directory.
    write_data: Callable[[Path], None]
    #: The first contender is the baseline for time ratios and results.
    contenders: dict[str, Contender]
    #: Takes the data directory, a result and the baseline's result, and summarizes its quality.
    describe_result: Callable[[Path, Result, Result], str]
    environment: dict[str, str] = field(default_factory=dict)


def measure_contender(contender: Contender, directory: Path) -> None:
    """Time `contender` in this process, print the measurements as JSON, and save its result."""
    try:
        workload = contender(directory)
    except ModuleNotFoundError as error:
        print(json.dumps({"skipped": f"{error.name} is not installed"}))
        return
    durations: list[float] = []
    while len(durations) <= _MAX_TIMED_RUNS:
        time_limit = _TARGET_SECONDS if len(durations) > 1 else _MAX_WARMUP_SECONDS
        if sum(durations) >= time_limit:
            break
        result = None  # The previous result must not count toward this run's memory.
        start_time = time.perf_counter()
        result = workload()
        durations.append(time.perf_counter() - start_time)
    peak_bytes = _get_peak_bytes()
    np.savez(directory / "result.npz", **result)
    warm_durations = durations[1:] or durations
    print(json.dumps({"seconds": statistics.median(warm_durations), "peak_bytes": peak_bytes}))


def _get_peak_bytes() -> int:
    """Return the peak resident size of this process or of any command that it ran."""
    status_path = Path("/proc/self/status")
    children_peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    if status_path.exists():  # On Linux, ru_maxrss would include the parent's peak.
        process_peak = int(status_path.read_text().split("VmHWM:")[1].split()[0])
        return 1024 * max(children_peak, process_peak)
    return max(children_peak, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)


def run_case(
    case_name: str, case: Case, directory: Path, skipped_contenders: tuple[str, ...]
) -> Iterator[list[str]]:
    """Run each contender of `case` in a child process, and yield its row of the table."""
    case.write_data(directory)
    environment = {name: value for name, value in os.environ.items() if name not in _BLAS_VARIABLES}
    baseline_seconds = baseline_result = None
    for name in case.contenders:
        if name in skipped_contenders:
            continue
        command = [sys.executable, "-m", "benchmarks", case_name, "--child", name, str(directory)]
        output = subprocess.check_output(command, env=environment | case.environment)
        measurements = json.loads(output.splitlines()[-1])
        title = case.description if baseline_seconds is None else ""
        if "skipped" in measurements:
            yield [title, name, "", "", "", measurements["skipped"]]
            continue
        seconds = measurements["seconds"]
        result = dict(np.load(directory / "result.npz"))
        if baseline_seconds is None:
            baseline_seconds = seconds
            baseline_result = result
            ratio = ""
        else:
            ratio = f"{seconds / baseline_seconds:.2f}x"
        peak_memory = f"{measurements['peak_bytes'] / 1e6:.0f} MB"
        quality = case.describe_result(directory, result, baseline_result)
        yield [title, name, f"{seconds:.3g} s", ratio, peak_memory, quality]


def append_pass_count(text: str, result: Result) -> str:
    """Return `text`, followed by the number of passes if `result` reports one."""
    n_passes = int(result.get("n_passes", 0))
    if not n_passes:
        return text
    count = "1 pass" if n_passes == 1 else f"{n_passes} passes"
    return f"{text}, {count}" if text else count
