#!/usr/bin/env python3
"""A soak test: 40 agents and a coordinator through 30 simulated days, on loopback, on Linux.

    cargo build --release
    tests/soak.py DAYS_DIRECTORY

DAYS_DIRECTORY has SAMEKB1 to SAMEKB3 and OTHERKB1 to OTHERKB3, in LSIA's layout: three visits of
each user. A visit lasts ten days. Agents sleep, restart and are killed, the coordinator is killed
during every run, and one version is rolled back. No profile may be lost, and on held-out samples
the profiles of the last day may make no more errors than those of the first.
"""

import argparse
import json
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

Entry = dict[str, Any]
REPOSITORY = Path(__file__).resolve().parent.parent
BINARIES = Path(os.environ.get("FED_BINARIES", REPOSITORY / "target/release")).resolve()
DAY_COUNT, DAYS_PER_VISIT = 30, 10
RUN_DAYS, ROLLBACK_DAY = (4, 12, 17, 26), 19
SAMPLES_AFTER_ENROLMENT, PROBES_PER_VISIT = 2, 3
MILLISECONDS_PER_DAY = 86_400_000
# An unknown flight time is over 1,500 ms.
PAUSE_MILLISECONDS = 1600
TIMEOUT_SECONDS = 1200


def check_condition(condition: bool, failure: str) -> None:
    if not condition:
        raise SystemExit(f"FAILED: {failure}")


def wait_until(description: str, condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        check_condition(time.monotonic() < deadline, f"timeout: {description}")
        time.sleep(0.2)


class JsonLog:
    """A file of JSON lines that successive processes append to."""

    def __init__(self, path: Path) -> None:
        self.output = path.open("ab")
        self.input = path.open("rb")
        self.partial_line = b""
        self.entries: list[Entry] = []

    def find_events(self, name: str) -> list[Entry]:
        *lines, self.partial_line = (self.partial_line + self.input.read()).split(b"\n")
        self.entries += [json.loads(line) for line in lines if line.endswith(b"}")]
        return [entry for entry in self.entries if entry.get("event") == name]


def build_environment(home: Path) -> dict[str, str]:
    """Isolates a program from the user's data and desktop."""
    no_bus = f"unix:path={home}/no-bus"
    return {
        "PATH": os.environ["PATH"],
        "HOME": str(home),
        "XDG_DATA_HOME": str(home),
        "DBUS_SESSION_BUS_ADDRESS": no_bus,
        "DBUS_SYSTEM_BUS_ADDRESS": no_bus,
        "FED_LOG_FORMAT": "json",
    }


def run_program(home: Path, name: str, *arguments: str | Path) -> str:
    result = subprocess.run(
        [BINARIES / name, *arguments],
        cwd=home,
        env=build_environment(home),
        capture_output=True,
        text=True,
        check=False,
    )
    # Status 1 is a rejected sample.
    check_condition(result.returncode in (0, 1), f"{name}: {result.stderr}")
    return result.stdout


class Coordinator:
    def __init__(self, home: Path, agent_count: int) -> None:
        self.home, self.agent_count = home, agent_count
        self.log = JsonLog(home / "coordinator.log")
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.address = f"127.0.0.1:{listener.getsockname()[1]}"
        self.process: subprocess.Popen[bytes] | None = None

    def restart_process(self, interval: str) -> None:
        """Kills the coordinator with SIGKILL, and starts it again."""
        self.kill_process()
        flags = (
            f"serve --out fleet --tls --listen {self.address} --interval {interval} "
            f"--poll-interval 5s --clients {self.agent_count} --fraction 0.2 "
            f"--min-clients {self.agent_count * 3 // 4} "
            # All agents share a few cores.
            "--set federation.deadlines.reply_seconds=180 "
            "--set federation.deadlines.silence_seconds=120"
        )
        self.process = subprocess.Popen(
            [BINARIES / "fed-server", *flags.split()],
            cwd=self.home,
            env=build_environment(self.home),
            stdout=subprocess.DEVNULL,
            stderr=self.log.output,
        )

    def kill_process(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()

    def run_command(self, *arguments: str) -> str:
        return run_program(self.home, "fed-server", *arguments, "--out", "fleet")

    def list_models(self) -> list[Entry]:
        models: list[Entry] = json.loads(self.run_command("models", "--json"))
        return models


class Agent:
    def __init__(self, home: Path, credentials: Path, visits: list[Path]) -> None:
        home.mkdir()
        self.home, self.credentials = home, credentials
        self.log = JsonLog(home / "output.log")
        samples = [
            sorted(visit.iterdir(), key=lambda path: int(path.name.split("-")[2]))
            for visit in visits
        ]
        self.typing = [visit[:-PROBES_PER_VISIT] for visit in samples]
        self.probes = [visit[-PROBES_PER_VISIT:] for visit in samples]
        self.profile = home / "profile.json"
        self.enrolment_day: int | None = None
        self.process = self.start_process()

    def start_process(self) -> subprocess.Popen[bytes]:
        flags = (
            "agent --source stdin --accept-recording --lock-command true "
            "--enroll-keys 400 --idle-after 30"
        )
        with (self.home / "errors.log").open("ab") as errors:
            return subprocess.Popen(
                [str(BINARIES / "fed-client"), *flags.split()]
                + [f"--profile={self.profile}", f"--credentials={self.credentials}"],
                env=build_environment(self.home),
                stdin=subprocess.PIPE,
                stdout=self.log.output,
                stderr=errors,
            )

    def restart_process(self, is_killed: bool) -> None:
        assert self.process.stdin
        if is_killed:
            self.process.kill()
        self.process.stdin.close()
        status = self.process.wait(TIMEOUT_SECONDS)
        check_condition(is_killed or status == 0, f"{self.home} exited with {status}")
        self.process = self.start_process()

    def send_lines(self, lines: list[Entry]) -> None:
        assert self.process.stdin
        check_condition(self.process.poll() is None, f"{self.home} has exited")
        self.process.stdin.write(
            "".join(json.dumps(line) + "\n" for line in lines).encode()
        )
        self.process.stdin.flush()

    def type_day(self, day: int) -> None:
        """Types one sample of 100 keys, or on the first day all but a few of the first visit."""
        visit = self.typing[(day - 1) // DAYS_PER_VISIT]
        count = len(visit) - SAMPLES_AFTER_ENROLMENT if day == 1 else 1
        samples, visit[:count] = visit[:count], []
        events: list[Entry] = []
        now = day * MILLISECONDS_PER_DAY
        for sample in samples:
            for row in sample.read_text().splitlines()[1:]:
                code, hold, flight = map(int, row.split(","))
                now += flight if flight >= 0 else PAUSE_MILLISECONDS
                events.append({"type": "down", "code": code, "time": now})
                if hold >= 0:
                    events.append({"type": "up", "code": code, "time": now + hold})
        events.sort(key=lambda event: event["time"])
        self.send_lines([{"type": "unlock"}, *events, {"type": "lock"}])

    def request_status(self) -> Callable[[], Entry]:
        """Returns a function that waits for the reply, which follows all earlier input."""
        count = len(self.log.find_events("status"))
        self.send_lines([{"type": "status"}])

        def wait_for_status() -> Entry:
            wait_until(
                f"the status of {self.home}",
                lambda: len(self.log.find_events("status")) > count,
            )
            return self.log.find_events("status")[-1]

        return wait_for_status

    def count_errors(self, impostors: list["Agent"]) -> Counter[str]:
        """Verifies each visit's held-out samples, and as many of other users, on a copy of the profile."""
        trials: dict[str, tuple[int, bool]] = {}
        for visit, probes in enumerate(self.probes):
            for index, (probe, impostor) in enumerate(
                zip(probes, impostors, strict=True)
            ):
                trials[str(probe)] = (visit + 1, True)
                trials[str(impostor.probes[visit][index])] = (visit + 1, False)
        with tempfile.TemporaryDirectory() as directory:
            profile = shutil.copy(self.profile, directory)
            output = run_program(
                self.home,
                "fed-client",
                "verify",
                "--json",
                "--profile",
                profile,
                *trials,
            )
        results = [json.loads(line) for line in output.splitlines()]
        check_condition(len(results) == len(trials), f"{self.home}: missing results")
        errors: Counter[str] = Counter()
        for result in results:
            visit, is_genuine = trials[result["path"]]
            kind = "false_rejects" if is_genuine else "false_accepts"
            errors[f"visit_{visit}_{kind}"] += result["accepted"] != is_genuine
        return errors


class Soak:
    def __init__(self, directory: Path, corpus: Path, agent_count: int) -> None:
        self.random = random.Random(0)
        self.faults: Counter[str] = Counter()
        self.agents: list[Agent] = []
        self.coordinator = Coordinator(directory, agent_count)
        users = [
            [corpus / f"{group}{visit}" / user.name for visit in (1, 2, 3)]
            for group in ("SAMEKB", "OTHERKB")
            for user in sorted((corpus / f"{group}1").iterdir())
        ]
        # Some users typed too little in a visit to enrol, so these are the ones who typed most.
        users.sort(key=lambda visits: -min(len(os.listdir(path)) for path in visits))
        self.users = users[:agent_count]

    def start_programs(self) -> None:
        home, url = self.coordinator.home, f"https://{self.coordinator.address}"
        count = str(len(self.users))
        files = run_program(
            home, "fed-server", "invite", "--count", count, "--server", url
        )
        for file, visits in zip(files.split(), self.users, strict=True):
            self.agents.append(Agent(home / Path(file).stem, home / file, visits))

    def stop_programs(self) -> None:
        self.coordinator.kill_process()
        for agent in self.agents:
            agent.process.kill()
            agent.process.wait()

    def read_statuses(self) -> list[Entry]:
        replies = [agent.request_status() for agent in self.agents]
        return [wait_for_status() for wait_for_status in replies]

    def count_errors(self) -> dict[str, int]:
        errors: Counter[str] = Counter()
        for index, agent in enumerate(self.agents):
            others = self.agents[index + 1 :] + self.agents[:index]
            if agent.enrolment_day == 1:
                errors.update(agent.count_errors(others[:PROBES_PER_VISIT]))
        return dict(sorted(errors.items()))

    def simulate_day(self, day: int) -> None:
        sleeping, restarted, killed = self.random.sample(self.agents, 3)
        sleeping.process.send_signal(signal.SIGSTOP)
        for agent in self.agents:
            if agent is not sleeping:
                agent.type_day(day)
            if agent is killed and day > 1:
                # The kill lands while the agent scores or saves.
                agent.send_lines([{"type": "status"}])
                time.sleep(self.random.uniform(0, 0.3))
                agent.restart_process(is_killed=True)
                self.faults["agent_kills"] += 1
        restarted.restart_process(is_killed=False)
        sleeping.process.send_signal(signal.SIGCONT)
        sleeping.type_day(day)
        self.faults.update(["agent_restarts", "agent_suspends"])
        for agent, status in zip(self.agents, self.read_statuses(), strict=True):
            if status["model"]:
                agent.enrolment_day = agent.enrolment_day or day
            else:
                failure = f"day {day}: {agent.home} has lost its profile"
                check_condition(not agent.enrolment_day, failure)

    def simulate_run(self, number: int) -> None:
        """A simulated week takes seconds, so a short --interval makes the run due."""
        coordinator, log = self.coordinator, self.coordinator.log
        coordinator.restart_process("1s")
        metrics = coordinator.home / f"fleet/runs/{number:06}/metrics.json"
        wait_until(
            f"a round of run {number}",
            lambda: (
                metrics.exists() and bool(json.loads(metrics.read_text())["rounds"])
            ),
        )
        coordinator.restart_process("3650d")
        for agent in self.random.sample(self.agents, 2):
            agent.restart_process(is_killed=True)
        self.faults.update(coordinator_kills=2, agent_kills=2)
        wait_until(
            f"run {number}", lambda: len(log.find_events("run_finished")) == number
        )
        self.wait_for_migrations()

    def wait_for_migrations(self) -> None:
        """Waits until each agent has the current model, or has compared it with its own."""
        current = next(
            model for model in self.coordinator.list_models() if model["current"]
        )
        for agent, status in zip(self.agents, self.read_statuses(), strict=True):

            def has_compared(log: JsonLog = agent.log) -> bool:
                migrations = log.find_events("migration")[-1:]
                return any(
                    entry["version"] == current["version"] for entry in migrations
                )

            if status["model"] not in (None, current["digest"]):
                wait_until(f"the migration of {agent.home}", has_compared)

    def simulate_rollback(self) -> None:
        models = self.coordinator.list_models()
        check_condition(len(models) > 1, "no version was published")
        withdrawn = models[-1]["digest"]
        affected = [status["model"] == withdrawn for status in self.read_statuses()]
        self.coordinator.run_command("rollback", str(models[-2]["version"]))
        self.wait_for_migrations()
        for is_affected, status in zip(affected, self.read_statuses(), strict=True):
            has_returned = status["model"] == models[-2]["digest"]
            check_condition(
                has_returned or not is_affected, "an agent ignored the rollback"
            )
        self.faults["agents_rolled_back"] = sum(affected)

    def simulate_month(self) -> Entry:
        errors = {}
        for day in range(1, DAY_COUNT + 1):
            print(f"day {day}", file=sys.stderr)
            self.simulate_day(day)
            if day in (1, DAY_COUNT):
                errors[day] = self.count_errors()
            if day in RUN_DAYS:
                self.simulate_run(RUN_DAYS.index(day) + 1)
            if day == ROLLBACK_DAY:
                self.simulate_rollback()
        versions = {
            model["digest"]: model["version"]
            for model in self.coordinator.list_models()
        }
        logs = [agent.log for agent in self.agents]
        return {
            "agents": len(self.agents),
            "enrolments": sum(len(log.find_events("enrolled")) for log in logs),
            "locks": sum(len(log.find_events("takeover")) for log in logs),
            "faults": self.faults,
            "versions": len(versions),
            "agents_by_version": Counter(
                versions.get(status["model"]) for status in self.read_statuses()
            ),
            "trials_per_count": PROBES_PER_VISIT
            * sum(agent.enrolment_day == 1 for agent in self.agents),
            "first_day": errors[1],
            "last_day": errors[DAY_COUNT],
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, metavar="DAYS_DIRECTORY")
    parser.add_argument("--agents", type=int, default=40)
    parser.add_argument(
        "--out", type=Path, help="a new directory that keeps all state and logs"
    )
    arguments = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("stopped by a signal"))
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = (arguments.out or Path(temporary_directory, "soak")).resolve()
        directory.mkdir()
        soak = Soak(directory, arguments.corpus.resolve(), arguments.agents)
        try:
            soak.start_programs()
            result = soak.simulate_month()
        finally:
            soak.stop_programs()
    print(json.dumps(result))
    check_condition(
        result["enrolments"] == result["agents"],
        "not every agent enrolled exactly once",
    )
    first, last = (sum(result[day].values()) for day in ("first_day", "last_day"))
    check_condition(
        last <= first, f"{last} errors on the last day, and {first} on the first"
    )


if __name__ == "__main__":
    main()
