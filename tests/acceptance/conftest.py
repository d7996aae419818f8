from tests.fixtures import empty_mlflow, ledger, ledger_url, postgres, user  # noqa: F401
