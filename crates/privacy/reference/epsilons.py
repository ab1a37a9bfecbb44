"""Prints epsilons.json: what Google's dp-accounting gives for 100 seeded settings.

pip install dp-accounting==0.6.0 && python epsilons.py > epsilons.json
"""

import json
import math
import random

import dp_accounting as dp


def generate_row(rng: random.Random) -> list[float]:
    """Multiplier, cohort, population, rounds, unsampled sums, delta and epsilon."""
    multiplier = round(math.exp(rng.uniform(math.log(0.5), math.log(12))), 2)
    population = rng.choice([58, 100, 1000, 10_000, 1_000_000])
    cohort = min(population, rng.choice([3, 10, 50, 100, 1000]))
    rounds = rng.choice([1, 5, 20, 100, 1000])
    unsampled = rng.choice([0, 0, 1])
    delta = rng.choice([1e-3, 1e-5, 1e-6, 1e-8])

    accountant = dp.rdp.RdpAccountant(
        neighboring_relation=dp.NeighboringRelation.REPLACE_ONE
    )
    gaussian = dp.GaussianDpEvent(multiplier)
    sampled = dp.SampledWithoutReplacementDpEvent(population, cohort, gaussian)
    accountant.compose(sampled, rounds)
    if unsampled:
        accountant.compose(gaussian)
    epsilon = float(f"{accountant.get_epsilon(delta):.7g}")
    return [multiplier, cohort, population, rounds, unsampled, delta, epsilon]


def main() -> None:
    rng = random.Random(0)
    rows: list[str] = []
    while len(rows) < 100:
        setting = generate_row(rng)
        # No relative gap can be taken to an epsilon of zero.
        if setting[-1] > 0:
            rows.append(json.dumps(setting))
    print("[\n" + ",\n".join(rows) + "\n]")


if __name__ == "__main__":
    main()
