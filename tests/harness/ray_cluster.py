"""A Ray cluster of several nodes, all on loopback."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

from servers import free_port


@contextmanager
def ray_cluster(nodes: int) -> Iterator[tuple[Any, list[Any]]]:
    """The cluster, and its nodes apart from the head. Each has one CPU, and inherits this process's variables."""
    with tempfile.TemporaryDirectory(dir="/tmp") as home:
        # Without this file Ray asks the clouds' metadata services where it runs, even with its usage statistics off.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        nowhere = f"http://127.0.0.1:{free_port()}"
        variables = {
            "HOME": home,
            "RAY_TMPDIR": home,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_health_check_period_ms": "1000",
            "RAY_memory_monitor_refresh_ms": "0",
            **dict.fromkeys(["HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"], nowhere),
            **dict.fromkeys(["NO_PROXY", "no_proxy"], "127.0.0.1,localhost"),
        }
        with mock.patch.dict(os.environ, variables):
            # Ray reads some of the variables when it is imported.
            import ray
            from ray.cluster_utils import Cluster

            cluster = Cluster()
            options: dict[str, Any] = {
                "node_ip_address": "127.0.0.1",
                "object_store_memory": 80 << 20,
                "include_dashboard": False,
            }
            try:
                cluster.add_node(num_cpus=0, **options)
                workers = [cluster.add_node(num_cpus=1, **options) for _ in range(nodes)]
                ray.init(address=cluster.address, _node_ip_address="127.0.0.1", log_to_driver=False)
                yield cluster, workers
            finally:
                ray.shutdown()
                cluster.shutdown()
