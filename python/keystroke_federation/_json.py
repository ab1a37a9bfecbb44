"""Encodes values for the parsers of the native module."""

import json
import os
from collections.abc import Iterable, Mapping

import numpy as np


def convert_value(value: object) -> object:
    """Returns the built-in equivalent of a NumPy value, a path or a mapping."""
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"expected a number or a string, and got {type(value).__name__}")


def encode_value(value: object) -> str:
    """Returns JSON, which for a number, a string or a list of them is TOML too."""
    return json.dumps(value, default=convert_value, allow_nan=False, ensure_ascii=False)


def encode_events(events: Iterable[Mapping[str, object]]) -> str:
    """Returns a JSON array."""
    if isinstance(events, Mapping | str):
        raise TypeError(f"expected a list of events, and got {type(events).__name__}")
    return encode_value(list(events))
