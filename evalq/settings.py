"""Settings, from the environment or a `.env` file. docs/reference/settings.md explains each."""

import os
import shlex
import shutil
import socket
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, Self

import platformdirs
from dotenv import dotenv_values
from pydantic import Field, PositiveFloat, ValidationError, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from evalq.disk import DiskFullError, is_full
from evalq.errors import InputError
from evalq.options.evaluation import Dtype
from evalq.tasks.packing import digest

# Their libraries read these from the environment alone.
_CREDENTIALS: tuple[str, ...] = ("HF_TOKEN", "OPENAI_API_KEY", "OPENAI_BASE_URL")
_CREDENTIAL_PREFIXES = ("AWS_", "DATABRICKS_", "MLFLOW_")
_MAX_LOG_BYTES = 10 << 20


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="EVALQ_", env_file=".env", env_file_encoding="utf-8-sig", env_ignore_empty=True, extra="ignore"
    )

    home: Path = Field(default_factory=lambda: platformdirs.user_data_path("evalq"))
    data: Path | None = None
    database_url: str | None = Field(default=None, repr=False)
    broker_url: str | None = Field(default=None, repr=False)
    tracking_uri: str | None = Field(default=None, validation_alias="MLFLOW_TRACKING_URI", repr=False)
    experiment: str = Field(default="evalq", validation_alias="MLFLOW_EXPERIMENT_NAME")
    ui_url: str | None = None
    ui_port: int = Field(default=5001 if sys.platform == "darwin" else 5000, gt=0, lt=65536)  # AirPlay holds 5000
    webhook: str | None = Field(default=None, repr=False)
    notify: str | None = Field(default=None, repr=False)
    dtype: Dtype | None = None
    plain_path: bool = False
    allow_remote_code: bool = False
    allow_code_execution: bool = False
    unsandboxed_code: bool = False
    backends: str = ""
    vllm: str = "vllm"
    concurrency: int | None = Field(default=None, gt=0, le=4096)
    model_cache_gb: PositiveFloat = 200
    lease_seconds: PositiveFloat = 30
    watchdog_seconds: PositiveFloat = 900
    scorer_seconds: PositiveFloat = 60
    visibility_seconds: PositiveFloat = 3600
    download_timeout: PositiveFloat = 30
    openml_server: str | None = None

    @field_validator("home", "data")
    @classmethod
    def _absolute(cls, path: Path | None) -> Path | None:
        return path and path.expanduser().absolute()

    @field_validator("vllm")
    @classmethod
    def _absolute_program(cls, command: str) -> str:
        program, *options = shlex.split(command)
        return shlex.join([str(Path(program).expanduser().absolute()) if os.sep in program else program, *options])

    @field_validator("database_url", "tracking_uri")
    @classmethod
    def _absolute_file(cls, url: str | None) -> str | None:
        """Workers run in another directory."""
        if url and url.startswith("sqlite:///"):
            return f"sqlite:///{Path(url.removeprefix('sqlite:///')).absolute()}"
        return url

    @classmethod
    def load(cls) -> Self:
        try:
            in_file = dotenv_values(".env", encoding="utf-8-sig")
            if os.environ.get("EVALQ_LOADER") or in_file.get("EVALQ_LOADER"):
                raise InputError(
                    "EVALQ_LOADER is no longer read, so its model would not be used. Unset it, and add the model "
                    "through EVALQ_BACKENDS, as CHANGELOG.md shows."
                )
            for name, value in in_file.items():
                is_setting = name in ("MLFLOW_TRACKING_URI", "MLFLOW_EXPERIMENT_NAME")
                if value and not is_setting and (name in _CREDENTIALS or name.startswith(_CREDENTIAL_PREFIXES)):
                    os.environ.setdefault(name, value)
            settings = cls()
        except ValidationError as error:
            first = error.errors()[0]
            raise InputError(f"{_variable(str(first['loc'][0]))} is not valid: {first['msg']}.") from None
        except (UnicodeError, OSError) as error:
            raise InputError(f".env cannot be read ({type(error).__name__}). Save it as UTF-8 text.") from None
        if not os.path.exists(settings.home / "ledger.db"):  # noqa: PTH110 (results can be read without writing)
            settings.check_home()
        return settings

    def check_home(self) -> None:
        try:
            self.home.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self.home).close()
        except OSError as error:
            if is_full(error):
                raise DiskFullError(self.home) from None
            raise InputError(
                f"evalq cannot write to its home, {self.home} ({error.strerror}). Set EVALQ_HOME to a writable folder."
            ) from None

    def check_experiment(self) -> None:
        """Before any work is queued, since the ledger keeps the name with it."""
        if self.on_databricks and not self.experiment.startswith("/"):
            raise InputError(
                f'Databricks names an experiment by its path in the workspace, which "{self.experiment}" is not. '
                "Set MLFLOW_EXPERIMENT_NAME to one like /Shared/evalq."
            )

    def environment(self) -> dict[str, str]:
        """The environment of a process that is to have the same settings."""
        values = {_variable(name): "" if value is None else str(value) for name, value in self}
        return {**os.environ, **values}

    def log(self, name: str) -> BinaryIO:
        """Open a background process's log."""
        path = self.home / "logs" / f"{name}.log"
        path.parent.mkdir(exist_ok=True)
        rotate(path)
        return path.open("ab")

    @property
    def embedded(self) -> bool:
        return self.broker_url is None

    @property
    def cache(self) -> Path:
        return self.home / "cache"

    @property
    def ledger_url(self) -> str:
        return self.database_url or f"sqlite:///{self.home / 'ledger.db'}"

    @property
    def mlflow_uri(self) -> str:
        return self.tracking_uri or f"sqlite:///{self.home / 'mlflow.db'}"

    @property
    def on_databricks(self) -> bool:
        return self.mlflow_uri.partition("://")[0] == "databricks"

    @property
    def mlflow_is_served(self) -> bool:
        return self.on_databricks or self.mlflow_uri.startswith(("http://", "https://"))

    @property
    def destination(self) -> str:
        """Names the MLflow that this process publishes to. A cluster has one server, under whatever address."""
        if self.mlflow_is_served and not (self.embedded or self.on_databricks):
            return "cluster"
        if self.tracking_uri is None:
            return "home" if self.database_url is None else digest([socket.gethostname(), str(self.home)])[:16]
        workspace = os.environ.get("MLFLOW_WORKSPACE", "")
        return digest(self.tracking_uri.rpartition("@")[2] + workspace)[:16]

    @property
    def mlflow_address(self) -> str:
        """Where a browser finds MLflow, without any login that the URI holds."""
        if self.on_databricks and not self.ui_url:
            host = os.environ.get("DATABRICKS_HOST", "").rstrip("/")
            return host if "://" in host or not host else f"https://{host}"
        if self.ui_url or not self.mlflow_is_served:
            return (self.ui_url or f"http://127.0.0.1:{self.ui_port}").rstrip("/")
        scheme, _, rest = self.mlflow_uri.partition("://")
        return f"{scheme}://{rest.rpartition('@')[2]}".rstrip("/")


def rotate(log: Path) -> None:
    """Move the end of a large log to `NAME.1`. It is copied, since running processes keep the file open."""
    if log.exists() and log.stat().st_size > _MAX_LOG_BYTES:
        with suppress(OSError), log.open("rb") as file, Path(f"{log}.1").open("wb") as previous:  # the disk may be full
            file.seek(-_MAX_LOG_BYTES, os.SEEK_END)
            shutil.copyfileobj(file, previous)
        os.truncate(log, 0)


def _variable(field: str) -> str:
    known = Settings.model_fields.get(field)
    return str(known.validation_alias or f"EVALQ_{field.upper()}") if known else field
