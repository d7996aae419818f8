"""What to set when MLflow takes no run."""

import re
import sys

from evalq.errors import EvalqError, describe
from evalq.results.tracking.sqlite_file import store_fault
from evalq.settings import Settings

_AWS = "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
_WHERE = "where evalq and its workers run"
_BY_CAUSE = {
    "ModuleNotFoundError.*boto": f"Its artifacts go to S3, so run pip install '.[s3]' in the clone, {_WHERE}",
    r"No module named 'google\.cloud": f"Its artifacts go to GCS, so pip install google-cloud-storage {_WHERE}",
    "No module named 'azure": f"Its artifacts go to Azure, so pip install azure-storage-blob azure-identity {_WHERE}",
    "NoCredentialsError|PartialCredentialsError": f"Its artifacts go to S3, so set {_AWS} {_WHERE}",
    "S3UploadFailedError|ClientError|endpoint URL": (
        f"Its artifacts go to S3. Check {_AWS}, and for a store other than Amazon's MLFLOW_S3_ENDPOINT_URL"
    ),
}
_LOCAL_5000 = re.compile(r"//(localhost|127\.0\.0\.1):5000\b")


def explain(error: Exception, settings: Settings) -> str:
    """The error of a call to MLflow, and the next step."""
    if fault := store_fault(settings.mlflow_uri, error):
        return fault
    cause = describe(error)
    if isinstance(error, EvalqError) or not (remedy := _remedy(cause, settings)):
        return cause
    return f"{cause[:200].rstrip('. ')}. {remedy}"


def _remedy(cause: str, settings: Settings) -> str | None:
    if remedy := next((remedy for pattern, remedy in _BY_CAUSE.items() if re.search(pattern, cause)), None):
        return remedy
    if settings.on_databricks:
        return "Check DATABRICKS_HOST and DATABRICKS_TOKEN, and that the folder of MLFLOW_EXPERIMENT_NAME exists"
    if re.search(r"\b401\b", cause):
        return "Set MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD"
    if re.search(r"\b403\b", cause):
        if sys.platform == "darwin" and _LOCAL_5000.search(settings.mlflow_uri):
            return "macOS's AirPlay Receiver answers on port 5000. Serve MLflow on another, and set MLFLOW_TRACKING_URI"
        return "Add this address to the server's --allowed-hosts (EVALQ_HOST in its .env), or grant the user access"
    return "Check MLFLOW_TRACKING_URI, and that the server runs" if settings.mlflow_is_served else None
