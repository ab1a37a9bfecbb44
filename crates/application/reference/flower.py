"""Prints flower.json: what Flower's strategies give on seeded inputs.

pip install flwr==1.42.0 && python flower.py > flower.json
"""

import json
import math
from typing import Any

import numpy as np
from flwr.common import (
    Code,
    FitRes,
    Status,
    ndarrays_to_parameters,
    parameters_to_ndarrays,
)
from flwr.server import strategy

WEIGHT_COUNT = 6
ROUND_COUNT = 5
ADAPTIVE = {"eta": 0.05, "beta_1": 0.8, "beta_2": 0.9, "tau": 0.01}
ADAPTIVE_CONFIG = (
    "server_learning_rate = 0.05\nserver_beta1 = 0.8\n"
    "server_beta2 = 0.9\nserver_tau = 0.01"
)


def aggregate_models(
    algorithm: Any, round_number: int, models: Any, counts: Any
) -> Any:
    """The next global model, from the clients' `models` and their example `counts`."""
    status = Status(Code.OK, "")
    results = [
        (None, FitRes(status, ndarrays_to_parameters([model]), int(count), {}))
        for model, count in zip(models, counts, strict=True)
    ]
    parameters, _ = algorithm.aggregate_fit(round_number, results, [])
    return parameters_to_ndarrays(parameters)[0]


def list_optimizer_cases(rng: np.random.Generator) -> list[dict[str, Any]]:
    """Each optimizer's weights after each round, from zero weights."""
    # The updates grow and shrink, so that Yogi's sign takes both values.
    scales = np.array([[1.0], [0.05], [2.0], [0.02], [0.5]])
    updates = (rng.normal(0, 0.2, (ROUND_COUNT, WEIGHT_COUNT)) * scales).round(4)
    initial = {"initial_parameters": ndarrays_to_parameters([np.zeros(WEIGHT_COUNT)])}
    momentum = {"server_learning_rate": 0.7, "server_momentum": 0.6}
    cases = []
    for name, config, algorithm in [
        ("fedavg", "", strategy.FedAvg()),
        (
            "fedavgm",
            "server_learning_rate = 0.7\nserver_momentum = 0.6",
            strategy.FedAvgM(**initial, **momentum),
        ),
        ("fedadam", ADAPTIVE_CONFIG, strategy.FedAdam(**initial, **ADAPTIVE)),
        ("fedyogi", ADAPTIVE_CONFIG, strategy.FedYogi(**initial, **ADAPTIVE)),
    ]:
        weights, history = np.zeros(WEIGHT_COUNT), []
        for number, update in enumerate(updates, 1):
            if name == "fedadam":
                # Cancels Flower's bias correction, which Reddi et al. do not have.
                first, second = (
                    1 - ADAPTIVE[beta] ** (number + 1) for beta in ("beta_1", "beta_2")
                )
                algorithm.eta = ADAPTIVE["eta"] * first / math.sqrt(second)
            weights = aggregate_models(algorithm, number, [weights + update], [1])
            history.append(weights.round(9).tolist())
        config = f"server_optimizer = '{name}'\n{config}"
        cases.append({"config": config, "inputs": updates.tolist(), "outputs": history})
    return cases


def list_aggregator_cases(rng: np.random.Generator) -> list[dict[str, Any]]:
    """Each aggregator's update, for an odd and an even cohort with two outliers."""
    cases = []
    for size in (7, 10):
        deltas = rng.normal(0.1, 0.05, (size, WEIGHT_COUNT)).round(4)
        deltas[[1, 4]] *= -4
        counts = rng.integers(30, 100, size)
        excluded = int(0.2 * size)
        krum = strategy.Krum(
            num_malicious_clients=excluded, num_clients_to_keep=size - excluded
        )
        for name, algorithm in [
            ("mean", strategy.FedAvg()),
            ("median", strategy.FedMedian()),
            ("trimmed-mean", strategy.FedTrimmedAvg(beta=0.2)),
            ("multi-krum", krum),
        ]:
            update = aggregate_models(algorithm, 1, deltas, counts)
            cases.append(
                {
                    "config": f"aggregator = '{name}'",
                    "inputs": deltas.tolist(),
                    "example_counts": counts.tolist(),
                    "outputs": [update.round(9).tolist()],
                }
            )
    return cases


if __name__ == "__main__":
    generator = np.random.default_rng(0)
    all_cases = list_optimizer_cases(generator) + list_aggregator_cases(generator)
    print("[\n" + ",\n".join(map(json.dumps, all_cases)) + "\n]")
