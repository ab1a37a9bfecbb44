#!/usr/bin/env python3
"""Measures the latency of `fed-client verify` and the CPU and memory use of `watch`, on Linux.

    cargo build --release
    benches/authenticator_cost.py CORPUS/1

The directory holds one user's samples in LSIA's format. Prints one JSON line.
"""

import argparse
import csv
import json
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

RELEASE_DIRECTORY = Path(__file__).resolve().parent.parent / "target/release"
CLIENT = Path(os.environ.get("FED_BINARIES", RELEASE_DIRECTORY)) / "fed-client"
KEYS_PER_SECOND = 10


def measure_verify_ms(profile: Path, sample: Path) -> float:
    start_time = time.perf_counter()
    command = [
        str(argument) for argument in (CLIENT, "verify", "--profile", profile, sample)
    ]
    result = subprocess.run(command, capture_output=True, check=False)
    if result.returncode not in (0, 1):
        raise SystemExit(f"cannot verify {sample}")
    return 1e3 * (time.perf_counter() - start_time)


def read_events(samples: list[Path]) -> list[tuple[int, str, int]]:
    """Returns the timestamp, type and key code of each event, sorted by timestamp."""
    press_time_ms, events = 0, []
    for sample in samples:
        for row in csv.DictReader(sample.read_text().splitlines()):
            code, hold, flight = (int(row[column]) for column in ("VK", "HT", "FT"))
            press_time_ms += flight if flight >= 0 else 2000
            events += [
                (press_time_ms, "down", code),
                (press_time_ms + max(hold, 1), "up", code),
            ]
    return sorted(events)


def measure_watch(profile: Path, samples: list[Path]) -> dict[str, float]:
    """Returns the CPU utilisation of one core, including startup, and the peak memory."""
    start_time = time.perf_counter()
    process = subprocess.Popen(
        [CLIENT, "watch", "--profile", profile],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        text=True,
    )
    for timestamp, event_type, code in read_events(samples):
        print(
            json.dumps({"type": event_type, "code": code, "time": timestamp}),
            file=process.stdin,
            flush=True,
        )
        if event_type == "down":
            time.sleep(1 / KEYS_PER_SECOND)
    assert process.stdin
    process.stdin.close()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"watch failed with wait status {status}")
    cpu_fraction = (usage.ru_utime + usage.ru_stime) / (
        time.perf_counter() - start_time
    )
    return {
        "watch_percent": round(100 * cpu_fraction, 2),
        "watch_mb": round(usage.ru_maxrss / 1024, 1),
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("user_directory", type=Path)
    user_directory = parser.parse_args().user_directory
    samples = sorted(
        user_directory.glob("*.csv"), key=lambda path: (len(path.name), path.name)
    )
    enrollment_samples, probes = samples[:-6], samples[-6:]
    with tempfile.TemporaryDirectory() as temporary_directory:
        os.environ["XDG_DATA_HOME"] = temporary_directory
        data, profile = (
            Path(temporary_directory, "typing"),
            Path(temporary_directory, "profile.json"),
        )
        data.mkdir()
        for sample in enrollment_samples:
            (data / sample.name).write_bytes(sample.read_bytes())
        command = [
            str(argument)
            for argument in (CLIENT, "enroll", "--data", data, "--profile", profile)
        ]
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
        median = statistics.median(
            measure_verify_ms(profile, sample) for sample in probes * 5
        )
        print(
            json.dumps(
                {"verify_ms": round(median, 1), **measure_watch(profile, probes)}
            )
        )


if __name__ == "__main__":
    main()
