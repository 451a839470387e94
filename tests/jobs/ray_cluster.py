"""Tune on a two-node Ray cluster and kill one node during the search.

test_ray runs this in a network namespace with only loopback, because Ray reports usage statistics.
"""

import json
import math
import sys
from contextlib import ExitStack
from pathlib import Path
from types import ModuleType

import psutil
import pytest
from ray.cluster_utils import Cluster

import kerasnames
from kerasnames.jobs.ray_cluster import start_ray_workers
from kerasnames.serving import export
from kerasnames.startup import block_imports, raise_gc_threshold
from kerasnames.training.listener import Listener

raise_gc_threshold()
with block_imports("jax", "matplotlib", "pandas", "sklearn"):  # optional, and slow to import
    import keras  # noqa: F401

# The export does not involve Ray, and test_crash_recovery covers it after real worker processes.
export.find_tensorflow_directory = lambda: None

data, output_directory = sys.argv[1], Path(sys.argv[2])
node = {"num_cpus": 1, "object_store_memory": 80 << 20, "node_ip_address": "127.0.0.1"}
cluster = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
second_node = cluster.add_node(**node)
report = {}


class NodeKiller(Listener):
    def note(self, message):
        report.setdefault("notes", []).append(message)

    def progress(self, activity, share=None):
        trial_count = len(list(output_directory.glob("tuning/jobs/*/trials/*.json")))
        if "killed_after" not in report and trial_count >= 3:
            raylet = psutil.Process(second_node.all_processes["raylet"][0].process.pid)
            report["killed_after"] = trial_count
            for process in [*raylet.children(recursive=True), raylet]:
                process.kill()


try:
    settings = {"units": 8, "embedding_size": 8, "batch_size": 32, "epochs": 4, "members": 1}
    settings["bidirectional"] = False  # compiles faster
    result = kerasnames.tune(
        data,
        out=output_directory,
        trials=10,
        ray=cluster.address,
        listener=NodeKiller(),
        **settings,
    )
    # A task from a module that the nodes lack, as if they had another kerasnames.
    module = sys.modules["only_here"] = ModuleType("only_here")
    module.__file__ = "only_here.py"
    exec("def task(*_): pass", vars(module))
    with ExitStack() as stack, pytest.raises(kerasnames.InputError) as raised:
        start_ray_workers(cluster.address, None, 1, stack)[0].run(module.task, math.inf)
    report["unknown_task"] = str(raised.value)
finally:
    cluster.shutdown()
report["statuses"] = [trial.status for trial in result.trials]
(output_directory / "report.json").write_text(json.dumps(report))
