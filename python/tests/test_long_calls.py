"""Progress, Ctrl-C, the GIL and forked processes."""

import logging
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

import keystroke_federation as kf
import pytest

Corpus = dict[str, list[kf.Sample]]


@pytest.fixture(autouse=True)
def handle_sigint() -> Iterator[None]:
    """A shell starts background jobs with SIGINT ignored."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


class InterruptingStream:
    """Stands in for standard error, and has another thread send SIGINT once `text` is written."""

    def __init__(self, text: str) -> None:
        self.text, self.is_sent = text, False

    def write(self, text: str) -> None:
        if self.text in text and not self.is_sent:
            self.is_sent = True
            threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()

    def flush(self) -> None:
        pass


@pytest.mark.parametrize("label", ["embedding", "scoring"])
def test_a_long_call_shows_progress_and_stops_on_sigint(
    label: str, monkeypatch: pytest.MonkeyPatch
) -> None:
    # Minutes of work. The timer's thread runs only if the call releases the GIL.
    samples = kf.generate_corpus(1, 10)["1"] * 10_000
    calls: dict[str, Callable[[], object]] = {
        "embedding": lambda: kf.embed(samples),
        "scoring": lambda: kf.compute_scores(
            {"a": samples, "b": samples}, {"a": samples}
        ),
    }
    monkeypatch.setattr(sys, "stderr", InterruptingStream(label))
    with pytest.raises(KeyboardInterrupt):
        calls[label]()


def test_an_interrupted_run_resumes(
    corpus: Corpus, tmp_path: Path, caplog: pytest.LogCaptureFixture
) -> None:
    def run_rounds() -> list[int]:
        settings = {"federation": {"rounds": 3, "clients": 12, "fraction": 0.5}}
        metrics = kf.run_simulation(corpus, settings, output_directory=tmp_path)
        return [row["round"] for row in metrics["rounds"]]

    def interrupt_after_first_round(record: logging.LogRecord) -> bool:
        if record.getMessage().startswith("round 1:"):
            signal.raise_signal(signal.SIGINT)
        return True

    logger = logging.getLogger("keystroke_federation")
    caplog.set_level(logging.INFO, logger.name)
    logger.addFilter(interrupt_after_first_round)
    with pytest.raises(KeyboardInterrupt):
        run_rounds()
    logger.removeFilter(interrupt_after_first_round)
    assert not (tmp_path / "model").exists()
    assert run_rounds() == [1, 2, 3]


def test_a_forked_process_gets_an_error_and_does_not_hang() -> None:
    script = """
import os, keystroke_federation as kf
kf.generate_corpus(2, 2)
if os.fork() == 0:
    try:
        kf.generate_corpus(2, 2)
    except kf.Error:
        os._exit(7)
    os._exit(0)
print(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    assert subprocess.check_output([sys.executable, "-c", script], timeout=60) == b"7\n"
