#!/usr/bin/env python3
"""Compares whole federated runs on a GPU with the same runs on the CPU.

benches/gpu_parity.py FED_SIM [--data CORPUS]

FED_SIM must have been built with `--features cuda`.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

# The largest difference from the CPU in the first round's loss, and in the final accuracy.
TOLERANCES = {"f32": (0.02, 0.02), "mixed": (0.05, 0.03)}


@dataclass
class RunResult:
    # A client's randomness is keyed by the round's model, so only the first round is the same work.
    first_loss: float | None
    initial_accuracy: float
    final_accuracy: float
    weights: bytes = field(repr=False)


def run_federation(command: list[str], device: str, precision: str) -> RunResult:
    command = [*command, "--device", device, "--precision", precision]
    with tempfile.TemporaryDirectory() as directory:
        output_directory = Path(directory, "run")
        subprocess.run(
            [*command, "--out", str(output_directory)],
            check=True,
            stdout=subprocess.DEVNULL,
            env=os.environ | {"XDG_DATA_HOME": directory, "FED_LOG_LEVEL": "error"},
        )
        metrics = json.loads((output_directory / "metrics.json").read_text())
        return RunResult(
            first_loss=metrics["rounds"][0]["loss"],
            initial_accuracy=metrics["initial"]["accuracy"],
            final_accuracy=metrics["final"]["accuracy"],
            weights=(output_directory / "model/model.safetensors").read_bytes(),
        )


def compare_devices(command: list[str], config: str) -> list[str]:
    """Prints each device's results, and returns the failures."""
    command = [*command, "--config", config]
    with ThreadPoolExecutor() as pool:
        cpu, gpu_f32, gpu_mixed, gpu_mixed_rerun = pool.map(
            lambda setting: run_federation(command, *setting),
            [("cpu", "f32"), ("cuda", "f32"), ("cuda", "mixed"), ("cuda", "mixed")],
        )
    failures = []
    if gpu_mixed.weights != gpu_mixed_rerun.weights:
        failures.append(f"{config}: two runs on the GPU gave different weights")
    print(f"{config} on cpu, f32: {cpu}")
    for precision, result in [("f32", gpu_f32), ("mixed", gpu_mixed)]:
        name = f"{config} on cuda, {precision}"
        print(f"{name}: {result}")
        loss_tolerance, accuracy_tolerance = TOLERANCES[precision]
        for field_name, tolerance in [
            ("initial_accuracy", 0.001),
            ("first_loss", loss_tolerance),
            ("final_accuracy", accuracy_tolerance),
        ]:
            actual, expected = getattr(result, field_name), getattr(cpu, field_name)
            if expected is not None and abs(actual - expected) > tolerance:
                failures.append(f"{name}: {field_name} differs by over {tolerance}")
    return failures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fed_sim")
    parser.add_argument("--data", help="a corpus; by default synthetic users")
    args = parser.parse_args()
    command = [args.fed_sim, "run", *(["--data", args.data] if args.data else [])]
    failures = compare_devices(command, "default") + compare_devices(command, "peer")
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    main()
