"""The Kubernetes engine's memory and requests on a large stage, against a simulated API server."""

import argparse
import resource
import tempfile

from tests.support.simulated_pods import simulate


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=100_000)
    parser.add_argument("--pods", type=int, default=5000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        exits, server = simulate(folder, ranks=options.ranks, pods=options.pods)
    assert all(each.succeeded for each in exits)
    minutes, megabytes = server.now / 60, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    pace = server.requests.total() / minutes
    print(f"{minutes:.0f} simulated minutes, {pace:,.0f} requests a minute, {megabytes:.0f} MB")


if __name__ == "__main__":
    main()
