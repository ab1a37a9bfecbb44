"""Building samples from arrays, events, data frames and files."""

import logging
import pickle
from pathlib import Path
from typing import Any

import keystroke_federation as kf
import numpy as np
import pandas as pd
import pytest

Corpus = dict[str, list[kf.Sample]]


def test_arrays_are_rounded_and_unknown_times_are_nan() -> None:
    sample = kf.Sample(np.array([72, 73, 32]), [80.4, np.nan, 95], [-1, 120.6, 2000])
    np.testing.assert_array_equal(sample.keys, [72, 73, 32])
    np.testing.assert_array_equal(sample.hold, [80, np.nan, 95])
    np.testing.assert_array_equal(sample.flight, [np.nan, 121, np.nan])
    assert sample == kf.Sample("hi ", sample.hold, sample.flight)
    assert sample == kf.Sample(["KeyH", "KeyI", "Space"], sample.hold, sample.flight)
    assert sample == pickle.loads(pickle.dumps(sample))
    assert (len(sample[1:]), len(sample[5:]), sample[-1:].keys[0]) == (2, 0, 32)


def test_timestamps_and_events_give_the_same_sample() -> None:
    expected = kf.Sample("ab", [150, 70], [np.nan, 100])
    assert kf.Sample.from_timestamps("ab", [1000, 1100], [1150, 1170]) == expected
    rows = [("down", 0, 0), ("down", 1, 100), ("up", 0, 150), ("up", 1, 170)]
    coded = [{"type": t, "code": "ab"[i], "time": np.float32(ms)} for t, i, ms in rows]
    indexed = [{"type": t, "index": i, "time": ms} for t, i, ms in rows]
    assert kf.Sample.from_events(coded) == kf.Sample.from_events(indexed) == expected


@pytest.mark.parametrize("keys", [[65], [65, 256], [65, 1.5], [65, None], [65, np.nan]])
def test_invalid_keys_are_value_errors(keys: Any) -> None:
    with pytest.raises(ValueError, match="keys"):
        kf.Sample(keys, [80, 80], [100, 100])


@pytest.mark.parametrize("down", [[5, 1], [1, np.nan], [1, 500]])
def test_invalid_timestamps_are_value_errors(down: list[float]) -> None:
    with pytest.raises(ValueError, match=r"down\[1\]"):
        kf.Sample.from_timestamps("ab", down, [90, 190])


def test_an_invalid_event_is_named_without_its_key() -> None:
    with pytest.raises(ValueError, match=r"events\[0\]") as error:
        kf.Sample.from_events([{"type": "down", "code": "KeyQ"}])
    assert "KeyQ" not in str(error.value)


def test_a_corpus_survives_a_data_frame_and_a_file(
    corpus: Corpus, tmp_path: Path
) -> None:
    frame = pd.DataFrame(kf.convert_to_arrays(corpus))
    assert kf.read_corpus(frame) == corpus
    assert kf.read_corpus(frame.set_index("user")) == corpus
    assert kf.read_samples(frame[frame["user"] == "3"]) == corpus["3"]
    frame.to_csv(tmp_path / "typing.csv", index=False)
    assert kf.read_samples(tmp_path / "typing.csv", user="3") == corpus["3"]
    assert len(kf.read_sample(tmp_path / "typing.csv", user="3")) == 1500


def test_options_resolve_unknown_columns(corpus: Corpus) -> None:
    frame = pd.DataFrame(kf.convert_to_arrays(corpus)).rename(columns={"hold": "x"})
    with pytest.raises(kf.Error, match="the data frame"):
        kf.read_corpus(frame)
    assert kf.read_corpus(frame, columns={"hold": "x"}, time_unit="ms") == corpus
    with pytest.raises(ValueError, match="time-unit"):
        kf.read_corpus(frame, time_unit="weeks")
    with pytest.raises(ValueError, match="colour"):
        kf.read_corpus(frame, colour="red")


def test_skipped_files_are_logged(
    corpus: Corpus, tmp_path: Path, caplog: pytest.LogCaptureFixture
) -> None:
    pd.DataFrame(kf.convert_to_arrays(corpus)).to_csv(tmp_path / "a.csv", index=False)
    (tmp_path / "notes.csv").write_text("title,year\nA,2020\n")
    assert len(kf.read_corpus(tmp_path)) == len(corpus)
    assert [record.levelno for record in caplog.records] == [logging.WARNING]


def test_a_missing_file_is_a_file_not_found_error() -> None:
    for read_file in (kf.read_corpus, kf.Profile.load):
        with pytest.raises(FileNotFoundError, match="absent"):
            read_file("absent")
