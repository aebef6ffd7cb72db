"""Compute blind.json, the reference posteriors of the blind set, from the exact models.

A reference is an importance sample. It is kept only if tempered particles agree with it within a distance of 0.015.
"""

import argparse
import json
from pathlib import Path

import numpy as np

from .blind_models import BLIND_EXPERIMENTS, BLIND_KEYS
from .distance import LEVELS, distance
from .exact_samplers import effective_size, tempered_particles, weighted_descents
from .synthetic import measure

BLIND_FILE = Path(__file__).with_name("blind.json")
AGREEMENT = 0.015


def make_reference(measurement):
    """An entry in the form of field.json's, with the distance between the two methods as `agreement`."""
    points, weights = weighted_descents(measurement, np.random.default_rng(0))
    chi2 = measurement.chi2(points)
    quantiles = [np.quantile(column, LEVELS, weights=weights, method="inverted_cdf") for column in (*points.T, chi2)]
    particles = tempered_particles(measurement, np.random.default_rng(1))
    return {
        "chi2": round(2 * measurement.least_squares(points[chi2.argmin()]).cost, 3),
        "ess": int(effective_size(weights)),
        "agreement": distance([*particles.T, measurement.chi2(particles)], quantiles),
        "quantiles": np.round(quantiles, 8).tolist(),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("keys", nargs="*", default=BLIND_KEYS, help="the entries to renew (default: all)")
    keys = parser.parse_args().keys
    references = json.loads(BLIND_FILE.read_text()) if BLIND_FILE.exists() else {}
    refused = []
    for key in keys:
        reference = make_reference(measure(BLIND_EXPERIMENTS, key))
        print(f"{key}: {reference['ess']} effective samples, agreement {reference['agreement']}", flush=True)
        if reference["agreement"] > AGREEMENT:
            refused.append(key)
            continue
        references[key] = reference
        lines = [f"{json.dumps(name)}: {json.dumps(references[name])}" for name in BLIND_KEYS if name in references]
        BLIND_FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    if refused:
        raise SystemExit(f"Not written, as the methods disagree: {', '.join(refused)}")


if __name__ == "__main__":
    main()
