#!/usr/bin/env python3
"""Times each function of the Python package on a small input and on one ten times as large.

    pip install ./python pandas
    benches/python_package.py

The users are synthetic. Prints a Markdown table of elapsed and CPU times.
"""

import functools
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import keystroke_federation as kf
import numpy as np
import pandas as pd


def build_cases(scale: int, directory: Path) -> dict[str, Callable[[], object]]:
    """Each name gives the size of its input at a `scale` of 1."""
    corpus = kf.generate_corpus(20 * scale, 20)
    samples = [sample for user in corpus.values() for sample in user]
    frame = pd.DataFrame(kf.convert_to_arrays(corpus))
    frame.to_csv(directory / "corpus.csv", index=False)
    keys, hold, flight = (frame[name].to_numpy() for name in ("vk", "hold", "ft"))
    down = np.cumsum(np.nan_to_num(flight, nan=1600), dtype=np.float64)
    typing = kf.generate_corpus(1, 42 * scale)["1"]
    enrolment, later = typing[: 20 * scale], typing[20 * scale :]
    stream = kf.read_sample(
        pd.DataFrame(kf.convert_to_arrays({"1": later[: 20 * scale]}))
    )
    starts = np.cumsum(np.nan_to_num(stream.flight, nan=1600), dtype=np.float64)
    times = [
        (start, "down", key) for start, key in zip(starts, stream.keys, strict=True)
    ]
    times += [
        (end, "up", key)
        for end, key in zip(starts + stream.hold, stream.keys, strict=True)
    ]
    events = [
        {"type": kind, "code": int(key), "time": ms} for ms, kind, key in sorted(times)
    ]
    profile, path = kf.Profile.enroll(enrolment), directory / "profile.json"
    profile.save(path)
    profiles = {name: kf.Profile.enroll(user[:5]) for name, user in corpus.items()}
    enrolled, probes = kf.split_corpus(corpus)
    rng = np.random.default_rng(0)
    scores, labels = (
        rng.normal(size=(2000 * scale, 100)),
        rng.integers(100, size=2000 * scale),
    )
    settings = {"federation": {"rounds": 2, "clients": 20 * scale, "fraction": 0.25}}
    return {
        "`generate_corpus`, 40,000 keys": lambda: kf.generate_corpus(20 * scale, 20),
        "`read_corpus`, a CSV file of those": lambda: kf.read_corpus(
            directory / "corpus.csv"
        ),
        "`read_corpus`, a data frame of those": lambda: kf.read_corpus(frame),
        "`convert_to_arrays`, the same": lambda: kf.convert_to_arrays(corpus),
        "`split_corpus`, the same": lambda: kf.split_corpus(corpus),
        "`Sample`, the same": lambda: kf.Sample(keys, hold, flight),
        "`Sample.from_timestamps`, the same": lambda: kf.Sample.from_timestamps(
            keys, down, down + hold
        ),
        "`Sample.from_events`, 2,000 keys": lambda: kf.Sample.from_events(events),
        "`embed`, 400 samples": lambda: kf.embed(samples),
        "`Profile.enroll`, 2,000 keys": lambda: kf.Profile.enroll(enrolment),
        "`Profile.save`, that profile": lambda: profile.save(path, replace=True),
        "`Profile.load`, that profile": lambda: kf.Profile.load(path),
        "`Profile.verify`, 100 keys": lambda: profile.verify(stream[: 100 * scale]),
        "`identify`, 20 profiles": lambda: kf.identify(profiles, corpus["1"][-1]),
        "`Watch.push_sample`, 2,000 keys": lambda: kf.Watch(profile).push_sample(
            stream
        ),
        "`Watch.push_events`, those one by one": lambda: list(
            map(kf.Watch(profile).push_events, ([event] for event in events))
        ),
        "`Profile.add`, 200 keys": lambda: profile.add(later[20 * scale :], force=True),
        "`compute_scores`, 20 users": lambda: kf.compute_scores(enrolled, probes),
        "`compute_metrics`, 200,000 scores": lambda: kf.compute_metrics(scores, labels),
        "`compute_det_curve`, the same": lambda: kf.compute_det_curve(scores, labels),
        "`compute_eer`, the same": lambda: kf.compute_eer(scores[:, 0], scores.ravel()),
        "`run_simulation`, 20 clients, 2 rounds": functools.partial(
            kf.run_simulation, corpus, settings, output_directory=directory / "run"
        ),
    }


def measure_call(call: Callable[[], object]) -> str:
    start, cpu_start = time.perf_counter(), time.process_time()
    call()
    elapsed, cpu = time.perf_counter() - start, time.process_time() - cpu_start
    return f"{1e3 * elapsed:,.1f} ({1e3 * cpu:,.1f})"


def main() -> None:
    rows: dict[str, list[str]] = {}
    for scale in (1, 10):
        with tempfile.TemporaryDirectory() as directory:
            for name, call in build_cases(scale, Path(directory)).items():
                rows.setdefault(name, []).append(measure_call(call))
    print("| Call | ms (CPU ms) | Ten times the input |\n|---|---|---|")
    for name, cells in rows.items():
        print("|", " | ".join([name, *cells]), "|")


if __name__ == "__main__":
    main()
