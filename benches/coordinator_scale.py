#!/usr/bin/env python3
"""Benchmarks of the coordinator at scale: on loopback, on Linux.

    cargo build --release
    benches/coordinator_scale.py crowd --clients 10000

Prints one JSON line. A benchmark that takes no corpus uses synthetic users and minimal
training, so it measures transport, masking and aggregation.
"""

import argparse
import asyncio
import json
import os
import re
import socket
import statistics
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Metrics = dict[str, Any]
REPOSITORY = Path(__file__).resolve().parent.parent
BINARIES = Path(os.environ.get("FED_BINARIES", REPOSITORY / "target/release"))
ROUNDS_ONLY = "[federation]\nclosing = false\ntotals = false\n"
# Without training the weights would not change, and no round would store new ones.
MINIMAL_TRAINING = ROUNDS_ONLY + "[training]\nmax_steps = 1\nbatch = 2\n"


@dataclass
class Federation:
    """A coordinator, and one process with all its clients."""

    directory: Path
    server: subprocess.Popen[bytes]
    clients: subprocess.Popen[bytes]

    def read_metrics(self) -> Metrics:
        file = self.directory / "run/metrics.json"
        metrics: Metrics = (
            json.loads(file.read_text()) if file.exists() else {"rounds": []}
        )
        return metrics

    def wait_for_round(self, round_number: int) -> None:
        while len(self.read_metrics()["rounds"]) < round_number:
            if self.server.poll() is not None:
                raise SystemExit(f"the coordinator exited before round {round_number}")
            time.sleep(0.05)

    def measure_footprint(self) -> Metrics:
        process = Path(f"/proc/{self.server.pid}")
        resident_kb = re.findall(r"VmRSS:\s+(\d+)", (process / "status").read_text())[0]
        disk = subprocess.run(
            ["du", "-sk", self.directory / "run"], capture_output=True, check=False
        )
        return {
            "memory_mb": round(int(resident_kb) * 1024 / 1e6),
            "descriptors": len(os.listdir(process / "fd")),
            "disk_kb": int(disk.stdout.split()[0]),
        }

    def wait_for_exit(self) -> Metrics:
        _, status, usage = os.wait4(self.server.pid, 0)
        if status != 0:
            self.clients.kill()
        if self.clients.wait() != 0:
            raise SystemExit("the run failed")
        metrics = self.read_metrics()
        return {
            "coordinator_peak_mb": round(usage.ru_maxrss * 1024 / 1e6),
            "coordinator_cpu_seconds": round(usage.ru_utime + usage.ru_stime, 2),
            "trainable_mb": round(metrics["trainable_weights"] * 4 / 1e6, 1),
            "rounds_seconds": round(
                sum(round_metrics["seconds"] for round_metrics in metrics["rounds"]), 3
            ),
            "last_round": metrics["rounds"][-1],
            "closing": metrics["closing"],
        }


def write_shards(directory: Path, count: int) -> None:
    """Copies of one small shard, since the coordinator's cost does not depend on the typing."""
    subprocess.run(
        [BINARIES / "fed-sim", "split", "--out", directory / "split"],
        capture_output=True,
        check=True,
    )
    shard = json.loads((directory / "split/shards/client-000/shard.json").read_text())
    for split, sample_count in [("train", 3), ("held_out", 1)]:
        shard[split] = [
            {**shard[split][0], "samples": shard[split][0]["samples"][:sample_count]}
        ]
    shard["labels"] = [shard["train"][0]["name"], "another"]
    for index in range(count):
        shard["id"] = f"client-{index}"
        shard_directory = directory / "shards" / shard["id"]
        shard_directory.mkdir(parents=True)
        (shard_directory / "shard.json").write_text(json.dumps(shard))


def find_free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def start_federation(
    directory: Path,
    config: str,
    client_count: int,
    cohort_size: int,
    rounds: int,
    delay: float = 0,
) -> Federation:
    write_shards(directory, client_count)
    (directory / "config.toml").write_text(config)
    port = find_free_port()
    server_flags = f"--config config.toml --clients {client_count} --fraction {cohort_size / client_count} --rounds {rounds}"
    server_flags += f" --listen 127.0.0.1:{port} --out run"
    if config != MINIMAL_TRAINING:
        server_flags += " --local-epochs 0"
    # Both programs need the loopback secret in one data directory.
    environment = {**os.environ, "XDG_DATA_HOME": str(directory)}
    server = subprocess.Popen(
        [BINARIES / "fed-server", *server_flags.split()],
        cwd=directory,
        env=environment,
        stdout=subprocess.DEVNULL,
    )
    client_flags = f"--data shards --server 127.0.0.1:{start_delay_proxy(port, delay) if delay else port}"
    client_flags += (
        " --allow unmasked,lookup-tables,shared-classifier --log-level error"
    )
    # As many threads as the cohort has clients, so that they all transfer at once.
    environment["RAYON_NUM_THREADS"] = str(cohort_size)
    command = [str(BINARIES / "fed-client"), *client_flags.split()]
    return Federation(
        directory,
        server,
        subprocess.Popen(
            command, cwd=directory, env=environment, stdout=subprocess.DEVNULL
        ),
    )


def start_delay_proxy(port: int, round_trip: float) -> int:
    """Returns the port of a proxy to `port` that adds `round_trip` seconds of latency."""

    async def forward(
        reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        loop = asyncio.get_running_loop()
        while data := await reader.read(1 << 20):
            loop.call_later(round_trip / 2, writer.write, data)
        loop.call_later(round_trip / 2, writer.close)

    async def handle_connection(
        client_reader: asyncio.StreamReader, client_writer: asyncio.StreamWriter
    ) -> None:
        try:
            server_reader, server_writer = await asyncio.open_connection(
                "127.0.0.1", port, limit=1 << 22
            )
            await asyncio.gather(
                forward(client_reader, server_writer),
                forward(server_reader, client_writer),
            )
        except ConnectionError:
            client_writer.close()

    async def run_proxy() -> None:
        await (
            await asyncio.start_server(handle_connection, sock=listener, limit=1 << 22)
        ).serve_forever()

    listener = socket.create_server(("127.0.0.1", 0))
    threading.Thread(target=asyncio.run, args=(run_proxy(),), daemon=True).start()
    return int(listener.getsockname()[1])


def measure_many_clients(directory: Path, options: argparse.Namespace) -> Metrics:
    """Many connected clients, with secure aggregation over 100 per round."""
    config = "" if options.closing else ROUNDS_ONLY
    return start_federation(
        directory, config, options.clients, cohort_size=100, rounds=options.rounds
    ).wait_for_exit()


def measure_long_run(directory: Path, options: argparse.Namespace) -> Metrics:
    """The coordinator's resource use early and late in a long run."""
    run = start_federation(
        directory,
        MINIMAL_TRAINING,
        client_count=100,
        cohort_size=3,
        rounds=options.rounds + 20,
    )
    footprints = {}
    for round_number in [options.rounds // 10, options.rounds // 2, options.rounds]:
        run.wait_for_round(round_number)
        footprints[f"round_{round_number}"] = run.measure_footprint()
    return footprints | run.wait_for_exit()


def measure_large_model(directory: Path, _: argparse.Namespace) -> Metrics:
    """BERT-base, ten masked uploads at once. The clients need about 10 GB."""
    config = (REPOSITORY / "configs/paper.toml").read_text()
    masked = config.replace("secure_aggregation = false", "secure_aggregation = true")
    return start_federation(
        directory, masked, client_count=10, cohort_size=10, rounds=1
    ).wait_for_exit()


def measure_high_latency(directory: Path, options: argparse.Namespace) -> Metrics:
    """A round of BERT-base with one client, over a high-latency link."""
    config = (REPOSITORY / "configs/paper.toml").read_text()
    return start_federation(
        directory,
        config,
        client_count=1,
        cohort_size=1,
        rounds=1,
        delay=options.delay_ms / 1000,
    ).wait_for_exit()


def run_simulation(output_directory: Path, corpus: Path, flags: str) -> Metrics:
    start_time = time.monotonic()
    command = [
        str(BINARIES / "fed-sim"),
        "run",
        "--data",
        str(corpus),
        "--out",
        str(output_directory),
        *flags.split(),
    ]
    subprocess.run(
        [*command, "--log-level", "warn"], stdout=subprocess.DEVNULL, check=True
    )
    seconds = time.monotonic() - start_time
    metrics = json.loads((output_directory / "metrics.json").read_text())
    return {
        "clients_per_round": [
            round_metrics["clients"] for round_metrics in metrics["rounds"]
        ],
        "rounds_seconds": round(
            sum(round_metrics["seconds"] for round_metrics in metrics["rounds"]), 3
        ),
        "command_seconds": round(seconds, 1),
        "closing": metrics["closing"],
    }


def measure_transport(directory: Path, options: argparse.Namespace) -> Metrics:
    """Five rounds of peer.toml with no training: the workload of `flower_run.py --local-epochs 0`."""
    return run_simulation(
        directory / "run", options.corpus, "--config peer --local-epochs 0"
    )


def measure_cohort_sizes(directory: Path, options: argparse.Namespace) -> Metrics:
    """One round of the default config among 1,000 clients, with cohorts of several sizes."""
    (directory / "config.toml").write_text(ROUNDS_ONLY)
    flags = f"--config {directory}/config.toml --clients 1000 --rounds 1"
    return {
        size: run_simulation(
            directory / size, options.corpus, f"{flags} --fraction {int(size) / 1000}"
        )
        for size in options.sizes
    }


def measure_client_processes(directory: Path, options: argparse.Namespace) -> Metrics:
    """The default run with a process for each of 100 clients, and the memory of each."""
    split = [str(BINARIES / "fed-sim"), "split", f"--data={options.corpus}"]
    subprocess.run([*split, f"--out={directory}"], capture_output=True, check=True)
    address = f"127.0.0.1:{find_free_port()}"
    commands = [f"fed-server --rounds 5 --listen {address} --out run"]
    commands += [
        f"fed-client --data shards/{shard} --server {address}"
        for shard in os.listdir(directory / "shards")
    ]
    environment = {
        **os.environ,
        "XDG_DATA_HOME": str(directory),
        "FED_LOG_LEVEL": "error",
    }
    running = [
        subprocess.Popen(
            [BINARIES / program, *flags],
            cwd=directory,
            env=environment,
            stdout=subprocess.DEVNULL,
        )
        for program, *flags in map(str.split, commands)
    ]
    exits = [os.wait4(process.pid, 0)[1:] for process in running]
    coordinator, *clients = (round(usage.ru_maxrss * 1024 / 1e6) for _, usage in exits)
    metrics = json.loads((directory / "run/metrics.json").read_text())
    return {
        "failed": sum(status != 0 for status, _ in exits),
        "clients_per_round": [
            round_metrics["clients"] for round_metrics in metrics["rounds"]
        ],
        "coordinator_peak_mb": coordinator,
        "client_peak_mb": {
            "min": min(clients),
            "median": statistics.median(clients),
            "max": max(clients),
        },
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    benchmarks = parser.add_subparsers(required=True)

    def add_benchmark(
        name: str,
        benchmark: Callable[[Path, argparse.Namespace], Metrics],
    ) -> argparse.ArgumentParser:
        command = benchmarks.add_parser(name, help=benchmark.__doc__)
        command.set_defaults(benchmark=benchmark)
        return command

    command = add_benchmark("crowd", measure_many_clients)
    command.add_argument("--clients", type=int, default=10_000)
    command.add_argument("--rounds", type=int, default=5)
    command.add_argument(
        "--closing", action="store_true", help="include the population statistics step"
    )
    add_benchmark("endurance", measure_long_run).add_argument(
        "--rounds", type=int, default=500
    )
    add_benchmark("bert", measure_large_model)
    add_benchmark("distance", measure_high_latency).add_argument(
        "--delay-ms", type=float, default=50, help="round-trip time"
    )
    for name, benchmark in [
        ("transport", measure_transport),
        ("cohorts", measure_cohort_sizes),
        ("processes", measure_client_processes),
    ]:
        command = add_benchmark(name, benchmark)
        command.add_argument("corpus", type=Path)
        if benchmark is measure_cohort_sizes:
            command.add_argument(
                "--sizes", nargs="+", default=["25", "50", "100", "200"]
            )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        print(json.dumps(options.benchmark(Path(directory), options)))


if __name__ == "__main__":
    main()
