#!/usr/bin/env python3
"""Times the same workloads in fed-sim and in Flower with PyTorch, and prints the ratios as a table.

    cargo build --release
    benches/flower_comparison.py PEER CORPUS --python VENV/bin/python

PEER is a directory with `flower_run.py` and `training.py`. Run it on an idle machine.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

REPOSITORY = Path(__file__).resolve().parent.parent
SIMULATOR = (
    Path(os.environ.get("FED_BINARIES", REPOSITORY / "target/release")) / "fed-sim"
)
CORE_COUNT = len(os.sched_getaffinity(0))

# The workload, the unit, the peer's value and fed-sim's value.
Row = tuple[str, str, float, float]


def run_command(*command: object, threads: int = CORE_COUNT) -> str:
    """Runs `command` and returns the last line of its standard output."""
    arguments = [str(argument) for argument in command]
    print(" ".join(arguments), file=sys.stderr)
    environment = {**os.environ, "OMP_NUM_THREADS": str(threads)}
    result = subprocess.run(
        arguments, env=environment, capture_output=True, text=True, check=False
    )
    if result.returncode != 0:
        raise SystemExit(result.stderr)
    print(result.stdout.splitlines()[-1], file=sys.stderr)
    return result.stdout.splitlines()[-1]


@dataclass
class Comparison:
    python: str
    peer: Path
    corpus: Path

    def run_peer(self, script: str, *flags: object, threads: int = CORE_COUNT) -> Any:
        return json.loads(
            run_command(
                self.python,
                "-B",
                self.peer / script,
                self.corpus,
                *flags,
                threads=threads,
            )
        )

    def run_simulator(self, command: str, config: str, *flags: object) -> str:
        return run_command(
            SIMULATOR,
            command,
            "--data",
            self.corpus,
            "--config",
            REPOSITORY / "configs" / config,
            *flags,
        )

    def compare_federation(self) -> Iterator[Row]:
        peer_result = self.run_peer("flower_run.py")["rounds_seconds"]
        with tempfile.TemporaryDirectory() as directory:
            start_time = time.perf_counter()
            self.run_simulator("run", "peer.toml", "--out", Path(directory) / "run")
            yield (
                "Five rounds, `peer.toml`",
                "s",
                peer_result,
                time.perf_counter() - start_time,
            )

    def compare_small_model(self) -> Iterator[Row]:
        for threads in sorted({1, CORE_COUNT}):
            peer_result = self.run_peer("training.py", threads=threads)
            own_result = json.loads(
                self.run_simulator("bench", "peer.toml", "--threads", threads, "--json")
            )
            yield (
                f"Training step, `peer.toml`, threads: {threads}",
                "ms",
                peer_result["step_ms"],
                own_result["step_ms"],
            )
            yield (
                f"Scoring one sample, threads: {threads}",
                "ms",
                peer_result["score_one_ms"],
                own_result["score_one_ms"],
            )
        yield (
            "Peak memory, `peer.toml`",
            "MB",
            peer_result["peak_mb"],
            own_result["peak_mb"],
        )

    def compare_large_model(self) -> Iterator[Row]:
        peer_result = self.run_peer(
            "training.py",
            "google-bert/bert-base-uncased",
            "--all-weights",
            "--steps",
            6,
        )
        own_result = json.loads(
            self.run_simulator("bench", "paper.toml", "--steps", 6, "--json")
        )
        yield (
            "Training step, `paper.toml`",
            "ms",
            peer_result["step_ms"],
            own_result["step_ms"],
        )
        yield (
            "Peak memory, `paper.toml`",
            "MB",
            peer_result["peak_mb"],
            own_result["peak_mb"],
        )


def main() -> None:
    suites = {
        "federation": Comparison.compare_federation,
        "small": Comparison.compare_small_model,
        "large": Comparison.compare_large_model,
    }
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("peer", type=Path)
    parser.add_argument("corpus", type=Path)
    parser.add_argument(
        "--python",
        default=sys.executable,
        help="an interpreter with the peer's dependencies",
    )
    parser.add_argument("--only", nargs="+", choices=suites, default=list(suites))
    options = parser.parse_args()
    comparison = Comparison(options.python, options.peer, options.corpus)
    rows = [row for name in options.only for row in suites[name](comparison)]
    print("| Workload | Peer | Ours | Ratio |\n|---|---|---|---|")
    for workload, unit, peer_result, own_result in rows:
        print(
            f"| {workload} | {peer_result:.4g} {unit} | {own_result:.4g} {unit} | {peer_result / own_result:.1f}x |"
        )


if __name__ == "__main__":
    main()
