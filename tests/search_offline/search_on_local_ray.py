"""Runs a driftrec command against a Ray cluster of its own, on loopback."""

import sys
from unittest.mock import patch

from ray._private import ray_constants
from ray._private.node import Node
from ray.cluster_utils import Cluster

from driftrec.cli import app

if __name__ == "__main__":
    assert not ray_constants.ENABLE_RAY_CLUSTER
    # Even with the dashboard and usage statistics off, this server asks cloud metadata services
    # where it runs. A search does not need it.
    with patch.object(Node, "start_api_server"):
        cluster = Cluster()
        cluster.add_node(
            num_cpus=2, node_ip_address="127.0.0.1", include_dashboard=False, no_monitor=True
        )
    try:
        app([*sys.argv[1:], f"--set=search.ray_address={cluster.address}"], standalone_mode=False)
    finally:
        cluster.shutdown()
