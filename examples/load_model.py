"""Load a finished model in Python, and list its parts.

    pip install numpy safetensors
    fed-sim run --out first
    python examples/load_model.py first/model

The tensors have PyTorch's names and axis order, so `safetensors.torch.load_file`
gives a state dict from the same file.
"""

import argparse
import json
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load_file

FORMAT_VERSION = 1


def load_model(
    directory: Path,
) -> tuple[dict[str, Any], dict[str, NDArray[np.float32]]]:
    """The model's configuration, and its tensors by name."""
    config = json.loads((directory / "config.json").read_bytes())
    if not isinstance(config, dict) or config.get("format") != FORMAT_VERSION:
        raise ValueError(f"config.json is not of format {FORMAT_VERSION}")
    return config, load_file(directory / "model.safetensors")


def main() -> None:
    parser = argparse.ArgumentParser(description="List the parts of a finished model.")
    parser.add_argument("model", type=Path, help="a run's model/ directory")
    directory: Path = parser.parse_args().model
    try:
        config, tensors = load_model(directory)
    except (OSError, ValueError, SafetensorError) as error:
        parser.error(f"cannot load {directory}: {error}")

    users = len(config["labels"])
    print(f"a classifier of {users} users" if users else "an embedding model")
    print(f"timing: {config['timing']}, key encoder: {config['key_encoder']}")
    sizes: Counter[str] = Counter()
    for name, tensor in tensors.items():
        sizes[".".join(name.split(".")[:-1][:2]) or name] += tensor.size
    for part, size in sorted(sizes.items()):
        print(f"{size:>12,}  {part}")
    print(f"{sizes.total():>12,}  values in {len(tensors)} tensors")


if __name__ == "__main__":
    main()
