"""Reads files and data frames into samples, and converts samples to arrays."""

import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._native import Error, Sample

if TYPE_CHECKING:
    import pandas as pd

Source: TypeAlias = "str | os.PathLike[str] | pd.DataFrame"
OptionValue: TypeAlias = str | int | bool | Mapping[str, str] | None


def read_corpus(
    source: Source, *, progress: bool = True, **options: OptionValue
) -> dict[str, list[Sample]]:
    """Reads a directory, archive, table or data frame of many users, in any known format.

    `options` are the programs' flags for reading, such as `time_unit="us"`, `skip_checks=True`
    or `columns={"hold": "dwell"}`.
    """
    with open_source(source) as path:
        return _native.read_corpus(path, list(format_flags(options)), False, progress)


def read_samples(
    source: Source, *, progress: bool = True, **options: OptionValue
) -> list[Sample]:
    """Reads one user's samples, oldest first. The arguments are those of `read_corpus`."""
    with open_source(source) as path:
        corpus = _native.read_corpus(path, list(format_flags(options)), True, progress)
    return next(iter(corpus.values()))


def read_sample(
    source: Source, *, progress: bool = True, **options: OptionValue
) -> Sample:
    """Reads one user's typing as a single sample, however long, as `fed-client verify` does."""
    with open_source(source) as path:
        return _native.read_sample(path, list(format_flags(options)), progress)


def convert_to_arrays(
    corpus: Mapping[str, Sequence[Sample]],
) -> dict[str, NDArray[Any]]:
    """Returns the columns `user`, `sample`, `vk`, `hold` and `ft`, with a row for each press.

    `ft` is the flight time. `read_corpus` reads a `pandas.DataFrame` of the result.
    """
    samples = [sample for user in corpus.values() for sample in user]
    sample_counts = [len(user) for user in corpus.values()]
    key_counts = [len(sample) for sample in samples]
    names = np.repeat(np.array(list(corpus), dtype=object), sample_counts)
    indices = np.array(
        [i for count in sample_counts for i in range(count)], dtype=np.int32
    )
    # It gives the columns their types when there are no samples.
    samples.append(Sample([], [], []))
    return {
        "user": np.repeat(names, key_counts),
        "sample": np.repeat(indices, key_counts),
        "vk": np.concatenate([sample.keys for sample in samples]),
        "hold": np.concatenate([sample.hold for sample in samples]),
        "ft": np.concatenate([sample.flight for sample in samples]),
    }


def format_flags(options: Mapping[str, OptionValue]) -> Iterator[str]:
    """Yields the command-line form of `options`."""
    for name, value in options.items():
        flag = "--" + name.replace("_", "-")
        if name == "columns" and isinstance(value, Mapping):
            yield from (f"--column={role}={column}" for role, column in value.items())
        elif value is True:
            yield flag
        elif value is not None and value is not False:
            yield f"{flag}={value}"


@contextmanager
def open_source(source: Source) -> Iterator[str | os.PathLike[str]]:
    """Yields a path. A data frame passes through a private temporary file, to the same readers."""
    if isinstance(source, str | os.PathLike):
        yield source
        return
    if not hasattr(source, "to_csv"):
        raise TypeError(
            f"expected a path or a pandas.DataFrame, and got {type(source).__name__}"
        )
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "frame.csv")
        source.to_csv(path, index=any(name is not None for name in source.index.names))
        try:
            yield path
        except Error as error:
            raise Error(str(error).replace(str(path), "the data frame")) from None
