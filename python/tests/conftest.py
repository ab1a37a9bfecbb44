"""Fixtures. All users are synthetic."""

import os
from collections.abc import Iterator
from pathlib import Path

import keystroke_federation as kf
import pytest


@pytest.fixture(scope="session", autouse=True)
def isolate_directories(tmp_path_factory: pytest.TempPathFactory) -> Iterator[None]:
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_DATA_HOME", str(tmp_path_factory.mktemp("data")))
        patch.chdir(tmp_path_factory.mktemp("work"))
        yield


@pytest.fixture(scope="session")
def corpus() -> dict[str, list[kf.Sample]]:
    return kf.generate_corpus(12, 15)


@pytest.fixture(scope="session")
def programs() -> Path:
    """The directory of `fed-sim` and `fed-client`."""
    default = Path(__file__).resolve().parents[2] / "target/debug"
    return Path(os.environ.get("FED_BINARIES", default))
