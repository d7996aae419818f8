import os

from hypothesis import settings

pytest_plugins = ["tests.fixtures"]

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

# The tests run side by side, and their models are too small to gain from threads.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each process that a test starts compiles evalq anew
_OF_THE_USER = ("EVALQ_", "MLFLOW_TRACKING", "MLFLOW_EXPERIMENT", "OPENAI_")
for name in [name for name in os.environ if name.startswith(_OF_THE_USER)]:
    del os.environ[name]
