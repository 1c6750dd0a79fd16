"""MLflow's own client, logging to Epochal and to MLflow's server in turn. Run: python -m benchmarks.mlflow_client"""

import os
import statistics

from benchmarks import peers
from benchmarks.harness import TOKEN, heading, installation, report

STEPS = 1000
ROUNDS = 5
WAYS = {
    "log_metric": "`log_metric`, one value",
    "log_metrics": "`log_metrics`, ten values",
    "log_batch": "`log_batch`, 1,000 values",
}


def main() -> None:
    heading()
    os.environ["MLFLOW_TRACKING_TOKEN"] = TOKEN
    with installation() as (server, folder), peers.mlflow_server(folder) as (_, peer_url):
        pairs = [
            [peers.client("mlflow", "calls", STEPS, folder, url) for url in (server.url, peer_url)]
            for _ in range(ROUNDS)
        ]
    for way, work in WAYS.items():
        ours, theirs = (statistics.median(pair[side][way] for pair in pairs) * 1e3 for side in (0, 1))
        ratios = sorted(peer[way] / own[way] for own, peer in pairs)
        ratio = statistics.median(ratios)
        result = f"{ours:.1f} ms against {theirs:.1f} ms: {ratio:.1f} times ({ratios[0]:.1f} to {ratios[-1]:.1f})"
        report(work, result, "3 times", ratio >= 3)


if __name__ == "__main__":
    main()
