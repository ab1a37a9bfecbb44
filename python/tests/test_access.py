"""Enrolment, verification, identification and continuous authentication."""

import json
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import keystroke_federation as kf
import numpy as np
import pandas as pd
import pytest

Corpus = dict[str, list[kf.Sample]]
Events = list[dict[str, object]]


def convert_to_events(sample: kf.Sample, field: str = "code") -> Events:
    downs = np.cumsum(np.nan_to_num(sample.flight, nan=1600))
    names = sample.keys if field == "code" else np.arange(len(sample))
    times = [
        (float(down + offset), kind, name)
        for name, down, hold in zip(names, downs, sample.hold, strict=True)
        for kind, offset in (("down", 0), ("up", hold))
    ]
    return [{"type": kind, field: name, "time": ms} for ms, kind, name in sorted(times)]


def generate_entries(user: int, count: int) -> list[kf.Sample]:
    """Entries of a password of 10 characters, as a password field records them."""
    rng = np.random.default_rng(user)
    means = np.array([rng.uniform(60, 130, 10), rng.uniform(110, 420, 10)])
    times = means * rng.uniform(0.85, 1.15, (count, 2, 10))
    samples = (kf.Sample("0123456789", *entry) for entry in times)
    return [kf.Sample.from_events(convert_to_events(s, "index")) for s in samples]


def test_a_profile_accepts_its_user_and_rejects_others_and_replays(
    corpus: Corpus,
) -> None:
    profile = kf.Profile.enroll(corpus["1"][:-1])
    verdict = profile.verify(corpus["1"][-1])
    assert verdict and verdict.accepted and verdict.score > 0 and verdict.reason is None
    assert not any(profile.verify(corpus[name][0]) for name in list(corpus)[1:])
    replay = profile.verify(corpus["1"][0])
    assert not replay and replay.score == -np.inf and replay.reason
    assert not profile.verify(kf.Sample([], [], []))
    assert not profile.verify(corpus["1"][-1], far=1e-300)
    with pytest.raises(ValueError, match="far is 1"):
        profile.verify(corpus["1"][-1], far=1)
    with pytest.raises(kf.Error, match="200"):
        kf.Profile.enroll(corpus["1"][:1])


def test_the_program_gives_a_saved_profile_the_same_score(
    corpus: Corpus, programs: Path, tmp_path: Path
) -> None:
    profile, path = kf.Profile.enroll(corpus["1"][:-1]), tmp_path / "profile.json"
    profile.save(path)
    with pytest.raises(FileExistsError):
        profile.save(path)
    profile.save(path, replace=True)
    probe, probe_path = corpus["1"][-1], tmp_path / "probe.csv"
    pd.DataFrame(kf.convert_to_arrays({"1": [probe]})).to_csv(probe_path, index=False)
    output = subprocess.check_output(
        [programs / "fed-client", "verify", "--json", "--profile", path, probe_path]
    )
    expected = pytest.approx(json.loads(output)["score"], abs=1e-4)
    assert profile.verify(probe).score == expected
    assert kf.Profile.load(path).verify(probe).score == expected
    assert kf.Profile.load(path, kf.Model()).model_digest == kf.Model().digest
    with pytest.raises(kf.Error, match="not a profile"):
        profile.save(probe_path, replace=True)


def test_only_matching_typing_is_added_and_no_concurrent_addition_is_lost(
    corpus: Corpus,
) -> None:
    profile, later = kf.Profile.enroll(corpus["1"][:8]), corpus["1"][8:]
    with pytest.raises(kf.Error, match="does not match"):
        profile.add(corpus["2"][:2])
    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(lambda s: profile.add([s], force=True), later)) == len(
            later
        )
    assert all(profile.verify(sample).reason for sample in later)


def test_identify_names_an_enrolled_user_or_nobody(corpus: Corpus) -> None:
    profiles = {name: kf.Profile.enroll(corpus[name][:-1]) for name in "123"}
    names = [kf.identify(profiles, corpus[name][-1]) for name in "1234"]
    assert names == ["1", "2", "3", None]


def test_a_password_profile_is_refreshed_only_on_request() -> None:
    entries = generate_entries(0, 12)
    profile = kf.Profile.enroll(entries[:10])
    assert profile.model_digest is None
    assert not profile.verify(entries[10]).adapted
    assert profile.verify(entries[10], adapt=True).adapted
    assert profile.verify(entries[10]).reason
    assert not any(profile.verify(generate_entries(u, 1)[0]) for u in range(1, 20))
    with pytest.raises(kf.Error):
        kf.Watch(profile)
    with pytest.raises(ValueError, match="index"):
        kf.embed(entries)


def test_watch_trusts_its_user_and_locks_on_another(corpus: Corpus) -> None:
    watch = kf.Watch(kf.Profile.enroll(corpus["1"][:12]))
    states = [watch.state]
    decisions = watch.push_events(convert_to_events(corpus["1"][12])) + watch.flush()
    assert decisions[-1].keys == 100
    states.append(watch.state)
    for sample in corpus["2"][:3]:
        watch.push_sample(sample)
    states.append(watch.state)
    watch.reset()
    assert [*states, watch.state] == ["unsure", "trusted", "locked", "unsure"]


def test_trust_expires_without_typing(corpus: Corpus) -> None:
    watch = kf.Watch(kf.Profile.enroll(corpus["1"][:12]), trust_timeout=0.01)
    assert watch.push_sample(corpus["1"][12])[-1].state == "trusted"
    time.sleep(0.02)
    assert watch.state == "unsure"
