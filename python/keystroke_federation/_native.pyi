from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, Literal, TypeAlias, TypeVar, final

import numpy as np
from numpy.typing import ArrayLike, NDArray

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
    "embed",
    "generate_corpus",
    "identify",
    "read_corpus",
    "read_sample",
    "run_simulation",
    "split_corpus",
]
__version__: str

_Name = TypeVar("_Name")
_Path: TypeAlias = str | PathLike[str]
_Corpus: TypeAlias = Mapping[str, Sequence[Sample]]
_Events: TypeAlias = Iterable[Mapping[str, object]]
_Keys: TypeAlias = Iterable[str | int | np.integer[Any]]
_State: TypeAlias = Literal["trusted", "unsure", "locked"]

class Error(Exception): ...

@final
class Sample:
    __hash__: ClassVar[None]  # type: ignore[assignment]
    def __new__(cls, keys: _Keys, hold: ArrayLike, flight: ArrayLike) -> Sample: ...
    @staticmethod
    def from_timestamps(keys: _Keys, down: ArrayLike, up: ArrayLike) -> Sample: ...
    @staticmethod
    def from_events(events: _Events) -> Sample: ...
    @property
    def keys(self) -> NDArray[np.uint8]: ...
    @property
    def hold(self) -> NDArray[np.float32]: ...
    @property
    def flight(self) -> NDArray[np.float32]: ...
    def __len__(self) -> int: ...
    def __getitem__(self, key: slice, /) -> Sample: ...
    def __eq__(self, value: object, /) -> bool: ...

@final
class Model:
    def __new__(cls, path: _Path | None = None) -> Model: ...
    @property
    def digest(self) -> str: ...

@final
class Verdict:
    @property
    def accepted(self) -> bool: ...
    @property
    def score(self) -> float: ...
    @property
    def reason(self) -> str | None: ...
    @property
    def mismatch(self) -> tuple[int, int] | None: ...
    @property
    def adapted(self) -> bool: ...
    def __bool__(self) -> bool: ...

@final
class Profile:
    @staticmethod
    def enroll(
        samples: Iterable[Sample],
        model: Model | _Path | None = None,
        *,
        keyboard: str | None = None,
    ) -> Profile: ...
    @staticmethod
    def load(path: _Path, model: Model | _Path | None = None) -> Profile: ...
    def save(self, path: _Path, *, replace: bool = False) -> None: ...
    def verify(
        self,
        sample: Sample,
        *,
        far: float = 0.01,
        keyboard: str | None = None,
        adapt: bool = False,
    ) -> Verdict: ...
    def add(
        self,
        samples: Iterable[Sample],
        *,
        keyboard: str | None = None,
        force: bool = False,
    ) -> int: ...
    @property
    def model_digest(self) -> str | None: ...

@final
class Decision:
    @property
    def keys(self) -> int: ...
    @property
    def trust(self) -> float: ...
    @property
    def state(self) -> _State: ...
    @property
    def reason(self) -> str | None: ...

@final
class Watch:
    def __new__(
        cls,
        profile: Profile,
        *,
        trust_timeout: float = 60.0,
        keyboard: str | None = None,
    ) -> Watch: ...
    def push_events(self, events: _Events) -> list[Decision]: ...
    def push_sample(self, sample: Sample) -> list[Decision]: ...
    def flush(self) -> list[Decision]: ...
    def reset(self) -> None: ...
    @property
    def state(self) -> _State: ...

def identify(
    profiles: Mapping[_Name, Profile], sample: Sample, *, far: float = 0.01
) -> _Name | None: ...
def embed(
    samples: Iterable[Sample],
    model: Model | _Path | None = None,
    *,
    progress: bool = True,
) -> NDArray[np.float32]: ...
def compute_scores(
    enrolled: _Corpus,
    probes: _Corpus,
    model: Model | _Path | None = None,
    *,
    progress: bool = True,
) -> tuple[NDArray[np.float32], NDArray[np.int64]]: ...
def compute_metrics(scores: ArrayLike, labels: ArrayLike) -> dict[str, float]: ...
def compute_det_curve(
    scores: ArrayLike, labels: ArrayLike
) -> tuple[NDArray[np.float64], NDArray[np.float64]]: ...
def compute_eer(genuine: ArrayLike, impostor: ArrayLike) -> float: ...
def generate_corpus(
    user_count: int = 40, sample_count: int = 30, *, key_count: int = 100, seed: int = 0
) -> dict[str, list[Sample]]: ...
def split_corpus(
    corpus: _Corpus,
) -> tuple[dict[str, list[Sample]], dict[str, list[Sample]]]: ...
def read_corpus(
    path: _Path, flags: list[str], is_one_user: bool, progress: bool
) -> dict[str, list[Sample]]: ...
def read_sample(path: _Path, flags: list[str], progress: bool) -> Sample: ...
def run_simulation(
    corpus: _Corpus, probes: _Corpus | None, settings: Mapping[str, object]
) -> tuple[dict[str, Any], Path]: ...
