"""What a test can see from outside: the costless model's journal, and a home's MLflow."""

import warnings
from collections import Counter


def journal(path, kind):
    """How often each shard was started, or how often the model was loaded."""
    lines = path.read_text().splitlines() if path.exists() else []
    return Counter(line.rpartition(" ")[0] for line in lines if line.startswith(kind))


class Mlflow:
    def __init__(self, user, file="mlflow.db"):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            from mlflow import MlflowClient

            self.client = MlflowClient(f"sqlite:///{user.home / file}")
            self.experiment = self.client.get_experiment_by_name("evalq").experiment_id

    def runs(self, kind="job"):
        return self.client.search_runs([self.experiment], f"tags.`evalq.kind` = '{kind}'")

    def curve(self, run, key):
        return sorted((point.step, point.value) for point in self.client.get_metric_history(run.info.run_id, key))
