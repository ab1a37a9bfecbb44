#!/usr/bin/env python3
"""Measures the CPU and memory use of `fed-client agent`, idle and at 10 keys a second, on Linux.

    cargo build --release
    benches/agent_cost.py CORPUS/1

The directory holds one user's samples in LSIA's format. The agent enrols itself on the earlier
ones, restarts, and then watches, learns and saves on the last 1,200 keys, which arrive on
standard input. Prints one JSON line.
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

from authenticator_cost import CLIENT, KEYS_PER_SECOND, read_events

ACTIVE_KEY_COUNT = 1200
IDLE_SECONDS = 60
Event = tuple[int, str, int]


class Agent:
    """An agent that only logs, in its own data directory and without a desktop."""

    def __init__(self, directory: str) -> None:
        self.process = subprocess.Popen(
            [CLIENT, "agent", "--source", "stdin", "--observe", "--accept-recording"],
            env=os.environ
            | {
                "XDG_DATA_HOME": directory,
                "DBUS_SESSION_BUS_ADDRESS": f"unix:path={directory}/missing",
            },
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        )

    def send_event(self, event: Event) -> None:
        timestamp, event_type, code = event
        line = json.dumps({"type": event_type, "code": code, "time": timestamp})
        print(line, file=self.process.stdin, flush=True)

    def get_stored_key_count(self) -> int:
        """Waits until the earlier events are handled."""
        print('{"type": "status"}', file=self.process.stdin, flush=True)
        for line in self.process.stdout or []:
            if (status := json.loads(line)).get("event") == "status":
                if status["phase"] != "watching":
                    raise SystemExit("the user has too little typing to enrol")
                return int(status["stored_key_count"])
        raise SystemExit("the agent has failed")

    def get_cpu_seconds(self) -> float:
        threads = Path(f"/proc/{self.process.pid}/task").glob("*/schedstat")
        return sum(int(path.read_text().split()[0]) for path in threads) / 1e9

    def get_megabytes(self, field: str) -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return round(int(status.split(f"{field}:")[1].split()[0]) * 1024 / 1e6, 1)

    def measure_cpu_percent(self, events: list[Event], idle_seconds: int) -> float:
        start_time, start_cpu_seconds = time.perf_counter(), self.get_cpu_seconds()
        for event in events:
            self.send_event(event)
            time.sleep(1 / KEYS_PER_SECOND / 2)
        time.sleep(idle_seconds)
        cpu_seconds = self.get_cpu_seconds() - start_cpu_seconds
        return round(100 * cpu_seconds / (time.perf_counter() - start_time), 3)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("user_directory", type=Path)
    paths = parser.parse_args().user_directory.glob("*.csv")
    events = read_events(sorted(paths, key=lambda path: (len(path.name), path.name)))
    split_index = -2 * ACTIVE_KEY_COUNT
    with tempfile.TemporaryDirectory() as directory:
        agent = Agent(directory)
        for event in events[:split_index]:
            agent.send_event(event)
        agent.get_stored_key_count()
        enrolment_megabytes = agent.get_megabytes("VmHWM")
        agent.process.communicate()

        agent = Agent(directory)
        initial_key_count = agent.get_stored_key_count()
        result = {
            "idle_percent": agent.measure_cpu_percent([], IDLE_SECONDS),
            "idle_mb": agent.get_megabytes("VmRSS"),
            "active_percent": agent.measure_cpu_percent(events[split_index:], 0),
            "active_mb": agent.get_megabytes("VmRSS"),
            "learned_keys": agent.get_stored_key_count() - initial_key_count,
            "peak_mb": agent.get_megabytes("VmHWM"),
            "enrolment_peak_mb": enrolment_megabytes,
        }
        agent.process.communicate()
    print(json.dumps(result))


if __name__ == "__main__":
    main()
