"""Recognises people by how they type, and simulates federated training of the model.

Long calls release the GIL, show progress on standard error and stop on Ctrl-C.
"""

from ._native import (
    Decision,
    Error,
    Model,
    Profile,
    Sample,
    Verdict,
    Watch,
    __version__,
    compute_det_curve,
    compute_eer,
    compute_metrics,
    compute_scores,
    embed,
    generate_corpus,
    identify,
    split_corpus,
)
from ._reading import convert_to_arrays, read_corpus, read_sample, read_samples
from ._simulation import run_simulation

__all__ = [
    "Decision",
    "Error",
    "Model",
    "Profile",
    "Sample",
    "Verdict",
    "Watch",
    "__version__",
    "compute_det_curve",
    "compute_eer",
    "compute_metrics",
    "compute_scores",
    "convert_to_arrays",
    "embed",
    "generate_corpus",
    "identify",
    "read_corpus",
    "read_sample",
    "read_samples",
    "run_simulation",
    "split_corpus",
]
