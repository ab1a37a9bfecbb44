#!/usr/bin/env python3
"""Checks with TensorBoard's own reader that a run's event file has its metrics.json.

Usage: tensorboard_events.py FED_SIM
"""

import json
import math
import subprocess
import sys
import tempfile
from pathlib import Path

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

FLAGS = [
    *("--rounds", "2", "--clients", "3", "--fraction", "1"),
    *("--set", "simulation.max_users=3", "--set", "training.max_steps=1"),
]


def check_run(program: str, output_directory: Path) -> None:
    """Runs or resumes a simulation, and compares the curves with its metrics."""
    command = [program, "run", *FLAGS, "--out", str(output_directory)]
    subprocess.run([*command, "--log-level", "error"], check=True)
    metrics = json.loads((output_directory / "metrics.json").read_text())
    rounds = metrics["rounds"]
    evaluations = [metrics["initial"], *rounds]
    expected = {
        "test/accuracy": list(enumerate(item["accuracy"] for item in evaluations)),
        "test/eer": list(enumerate(item["eer"] for item in evaluations)),
        "train/loss": [(item["round"], item["loss"]) for item in rounds],
        "cost/bytes_up": [(item["round"], item["bytes_up"]) for item in rounds],
        "final/eer": [(len(rounds), metrics["final"]["eer"])],
    }
    reader = EventAccumulator(str(output_directory / "tensorboard")).Reload()
    for tag, points in expected.items():
        for event, (step, value) in zip(reader.Scalars(tag), points, strict=True):
            if event.step != step or not math.isclose(event.value, value, rel_tol=1e-6):
                sys.exit(f"{tag}: read {event}, expected {value} at step {step}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        check_run(sys.argv[1], Path(directory))
        # Resuming must repeat no point.
        check_run(sys.argv[1], Path(directory))
    print("TensorBoard reads the run's metrics")
