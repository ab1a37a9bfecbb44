"""Embeddings, metrics and simulated federations."""

import json
import subprocess
from pathlib import Path
from typing import Any

import keystroke_federation as kf
import numpy as np
import pandas as pd
import pytest

Corpus = dict[str, list[kf.Sample]]
SETTINGS = {
    "federation.rounds": 1,
    "federation.fraction": 1.0,
    "federation.clients": 12,
}


def test_an_embedding_does_not_depend_on_its_batch(corpus: Corpus) -> None:
    embeddings = kf.embed(corpus["1"])
    assert embeddings.dtype == np.float32 and len(embeddings) == 15
    np.testing.assert_allclose(kf.embed(corpus["1"][3:4])[0], embeddings[3], atol=1e-3)
    assert kf.embed([]).shape == (0, embeddings.shape[1])


def test_metrics_equal_values_worked_out_by_hand() -> None:
    scores, labels = [[5, 1, 1], [1, 5, 1], [9, 9, 0]], [0, 1, 2]
    metrics = kf.compute_metrics(scores, labels)
    assert (metrics["accuracy"], metrics["eer"]) == pytest.approx((2 / 3, 1 / 3))
    far, frr = kf.compute_det_curve(np.asfortranarray(scores), labels)
    assert (frr[0], frr[far >= 0.4][0], frr[-1]) == pytest.approx((1, 1 / 3, 0))
    assert kf.compute_eer([-np.inf, 2, 3, 4], [-1, 0, 1, 2.5]) == 0.25


@pytest.mark.parametrize(
    ("scores", "labels"),
    [
        ([[1, 2]], [2]),
        ([[1, 2]], [-1]),
        ([[1, 2]], [0, 1]),
        ([[1]], [0]),
        ([[np.nan, 1]], [0]),
    ],
)
def test_invalid_scores_are_value_errors(scores: Any, labels: Any) -> None:
    for compute_rates in (kf.compute_metrics, kf.compute_det_curve):
        with pytest.raises(ValueError, match=r"scores|labels"):
            compute_rates(scores, labels)


def test_probes_match_users_by_name(corpus: Corpus) -> None:
    enrolled, probes = kf.split_corpus(corpus)
    scores, labels = kf.compute_scores(enrolled, {"5": probes["5"], "2": probes["2"]})
    assert scores.shape == (6, 12)
    assert list(labels) == list(scores.argmax(axis=1)) == [1, 1, 1, 4, 4, 4]
    with pytest.raises(ValueError, match="stranger"):
        kf.compute_scores(enrolled, {"stranger": probes["5"]})


def test_scores_and_a_run_agree_with_the_program(
    corpus: Corpus, programs: Path, tmp_path: Path
) -> None:
    # Short samples have errors, so that agreement means something.
    corpus = {name: [s[:20] for s in samples] for name, samples in corpus.items()}
    path = tmp_path / "corpus.csv"
    pd.DataFrame(kf.convert_to_arrays(corpus)).to_csv(path, index=False)
    output = subprocess.check_output(
        [programs / "fed-sim", "eval", "--json", "--data", path]
    )
    expected = json.loads(output)
    actual = kf.compute_metrics(*kf.compute_scores(*kf.split_corpus(corpus)))
    assert actual["eer"] > 0
    assert actual == pytest.approx({name: expected[name] for name in actual})

    metrics = kf.run_simulation(path, SETTINGS)
    directory = Path(metrics.pop("output_directory"))
    assert metrics == json.loads((directory / "metrics.json").read_text())
    assert metrics["initial"] == pytest.approx(actual)
    assert [row["clients"] for row in metrics["rounds"]] == [12]

    model = kf.Model(directory / "model")
    kf.Profile.enroll(kf.generate_corpus(1, 5)["1"], model).save(
        tmp_path / "profile.json"
    )
    assert kf.Profile.load(tmp_path / "profile.json").model_digest == model.digest


@pytest.mark.parametrize(
    "settings",
    [{"federation.round": 1}, {"federation": {"rounds": "many"}}, {"rounds": 1}],
)
def test_an_invalid_setting_is_named(
    corpus: Corpus, settings: dict[str, object]
) -> None:
    with pytest.raises(kf.Error, match="round"):
        kf.run_simulation(corpus, settings)
