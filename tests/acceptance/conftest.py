from tests.fixtures import empty_mlflow, ledger, ledger_url, postgres, real_user, user  # noqa: F401
