"""A Ray cluster of two nodes on loopback. Prints its address, and lasts until it is killed."""

import signal

from ray.cluster_utils import Cluster

node = {"num_cpus": 1, "resources": {"TPU": 0}, "object_store_memory": 100 * 2**20}
head = node | {"include_dashboard": False}
cluster = Cluster(initialize_head=True, head_node_args=head)
cluster.add_node(**node)
print(cluster.address, flush=True)
signal.pause()
