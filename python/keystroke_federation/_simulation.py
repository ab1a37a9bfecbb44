"""Runs a simulated federation."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from . import _native
from ._json import encode_value
from ._native import Sample
from ._reading import Source, read_corpus

CorpusSource: TypeAlias = "Source | Mapping[str, Sequence[Sample]]"


def run_simulation(
    corpus: CorpusSource,
    settings: Mapping[str, object] | None = None,
    *,
    config: str | os.PathLike[str] | None = None,
    seed: int = 0,
    model: str | os.PathLike[str] | None = None,
    output_directory: str | os.PathLike[str] | None = None,
    holdout: float | None = None,
    probes: "CorpusSource | None" = None,
    progress: bool = True,
) -> dict[str, Any]:
    """Runs a federation in this process, as `fed-sim run` does, and returns its `metrics.json`.

    `settings` override keys of `config`, as in `{"federation.rounds": 10}`. The other arguments
    are the flags of the same names; `model` is a directory. The run is written to
    `output_directory`, or to a new directory under `runs/`, which the result names as
    `output_directory`. Naming a run's directory again resumes it.
    """
    if holdout is not None and not 0 < holdout < 1:
        raise ValueError(f"holdout is {holdout}; expected a number above 0 and below 1")
    is_path = isinstance(corpus, str | os.PathLike)
    arguments = {
        "corpus_name": str(corpus) if is_path else "a corpus from Python",
        "overrides": list(flatten_settings(settings or {})),
        "config": config,
        "seed": seed,
        "model": model,
        "output_directory": output_directory,
        "holdout": holdout,
        "progress": progress,
    }
    metrics, directory = _native.run_simulation(
        load_corpus(corpus, progress),
        None if probes is None else load_corpus(probes, progress),
        arguments,
    )
    return {**metrics, "output_directory": str(directory)}


def load_corpus(corpus: CorpusSource, progress: bool) -> Mapping[str, Sequence[Sample]]:
    """Reads `corpus`, unless it is in memory already."""
    return (
        corpus
        if isinstance(corpus, Mapping)
        else read_corpus(corpus, progress=progress)
    )


def flatten_settings(
    settings: Mapping[str, object], prefix: str = ""
) -> Iterator[tuple[str, str]]:
    """Yields each dotted key with its value in TOML. A nested mapping is a table."""
    for key, value in settings.items():
        if isinstance(value, Mapping):
            yield from flatten_settings(value, f"{prefix}{key}.")
        elif value is None:
            raise ValueError(f"{prefix}{key} is None; omit the key to get its default")
        else:
            yield prefix + key, encode_value(value)
