"""Redis, PostgreSQL and MLflow on loopback, started with the commands and settings that compose.yaml gives them."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import psycopg
import requests

ROOT = Path(__file__).parents[2]


class MissingProgramError(Exception):
    pass


def program(name: str) -> str:
    places = [
        str(Path(sys.executable).parent),
        os.environ["PATH"],
        *map(str, Path("/usr/lib/postgresql").glob("*/bin")),
    ]
    if found := shutil.which(name, path=os.pathsep.join(places)):
        return found
    raise MissingProgramError(f"needs the program {name}")


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def until(condition: Callable[[], Any], seconds: float = 120) -> Any:
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"still not so after {seconds} seconds")
        time.sleep(0.1)
    return result


def compose_config(folder: Path, **settings: str) -> dict[str, Any]:
    """What `docker compose config` makes of compose.yaml, with a .env as `make up` writes it."""
    environment = {"PATH": os.environ["PATH"], "HOME": str(folder)}
    if not (folder / ".env").exists():
        subprocess.run([ROOT / "deploy/write-env", folder / ".env"], env=environment, check=True)
    has_plugin = (
        shutil.which("docker") and not subprocess.run(["docker", "compose", "version"], capture_output=True).returncode
    )
    command = ["docker", "compose"] if has_plugin else [program("docker-compose")]
    command += ["--file", str(ROOT / "compose.yaml"), "--env-file", str(folder / ".env"), "--profile", "*"]
    environment |= {"HOME": str(Path.home())} | settings
    return dict(json.loads(subprocess.check_output([*command, "config", "--format", "json"], env=environment)))


class Server:
    def __init__(self, command: Sequence[str], folder: Path, ready: Callable[[], bool], **options: Any) -> None:
        self._command, self._ready, self._options = [program(command[0]), *command[1:]], ready, options
        self._folder, self.log = folder, folder / f"{command[0]}.log"
        self._process: subprocess.Popen[bytes] | None = None

    def start(self, *, wait: bool = True) -> None:
        with self.log.open("ab") as log:
            self._process = subprocess.Popen(
                self._command, cwd=self._folder, stdout=log, stderr=log, start_new_session=True, **self._options
            )
        if wait:
            self.wait()

    @property
    def alive(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def wait(self) -> None:
        def answers() -> bool:
            if not self.alive:
                raise RuntimeError(self.log.read_text()[-2000:])
            with suppress(OSError, psycopg.OperationalError):
                return self._ready()
            return False

        until(answers, 200)

    def stop(self) -> None:
        """Without warning. PostgreSQL's SIGQUIT is a crash that takes its children along."""
        if self._process:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGQUIT if "postgres" in self._command[0] else signal.SIGKILL)
            self._process.wait()
            self._process = None


class Servers:
    """Only addresses and folders differ from the containers'."""

    def __init__(
        self,
        names: Sequence[str] = ("postgres", "redis", "mlflow"),
        *,
        inside: Path | None = None,
        postgres_environment: Mapping[str, str] = {},
        **settings: str,
    ) -> None:
        self._names, self._settings = names, settings
        self._inside, self._postgres_environment = inside, {**os.environ, **postgres_environment}
        self._ports = {"postgres:5432": free_port(), "redis:6379": free_port(), "mlflow:5000": free_port()}
        self.running: dict[str, Server] = {}

    def __enter__(self) -> Self:
        self.folder = Path(tempfile.mkdtemp(prefix="evalq-servers-", dir=self._inside))
        self.folder.chmod(0o755)
        try:
            self._config = compose_config(self.folder, MLFLOW_WORKERS="1", **self._settings)
            self.environment = self._local(self._config["services"]["worker-cpu"]["environment"])
            self.environment["EVALQ_UI_URL"] = self.environment["MLFLOW_TRACKING_URI"]
            for name in self._names:
                getattr(self, f"_start_{name}")(self._config["services"][name])
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for server in reversed(self.running.values()):
            server.stop()
        shutil.rmtree(self.folder, ignore_errors=True)

    def _local(self, environment: Mapping[str, str]) -> dict[str, str]:
        local = {name: value for name, value in environment.items() if value is not None}
        for address, port in self._ports.items():
            local = {name: value.replace(address, f"127.0.0.1:{port}") for name, value in local.items()}
        return local

    def _start(self, name: str, server: Server) -> None:
        self.running[name] = server
        server.start()

    def _sql(self, statement: str) -> bool:
        url = self.environment["EVALQ_DATABASE_URL"].rpartition("/")[0] + "/postgres"
        with psycopg.connect(url, autocommit=True) as connection:
            return bool(connection.execute(statement.encode()))

    def new_database(self) -> str:
        name = f"ledger{time.monotonic_ns()}"
        self._sql(f"CREATE DATABASE {name}")
        return self.environment["EVALQ_DATABASE_URL"].rpartition("/")[0] + f"/{name}"

    def _start_postgres(self, service: dict[str, Any]) -> None:
        own, data, secret = service["environment"], self.folder / "postgres", self.folder / "password"
        data.mkdir(0o700)
        secret.write_text(own["POSTGRES_PASSWORD"])
        user: dict[str, Any] = {"user": "nobody"} if os.geteuid() == 0 else {}  # it refuses to run as root
        if user:
            shutil.chown(data, "nobody")
        initialize = [program("initdb"), data, "-U", own["POSTGRES_USER"], "--pwfile", secret, "--encoding", "UTF8"]
        subprocess.run(
            [*initialize, own["POSTGRES_INITDB_ARGS"], "--no-sync"], check=True, capture_output=True, cwd=data, **user
        )
        command = [
            *service["command"],
            "-D",
            str(data),
            "-p",
            str(self._ports["postgres:5432"]),
            "-h",
            "127.0.0.1",
            "-k",
            "",
        ]
        options = user | {"env": self._postgres_environment}
        self._start("postgres", Server(command, self.folder, lambda: self._sql("SELECT 1"), **options))
        self._sql(f"CREATE DATABASE {own['POSTGRES_USER']}")  # as the image's entry point does
        self._sql(self._config["configs"]["databases"]["content"])

    def _start_redis(self, service: dict[str, Any]) -> None:
        port = self._ports["redis:6379"]

        def listens() -> bool:
            with socket.create_connection(("127.0.0.1", port)):
                return True

        self._start(
            "redis", Server([*service["command"], "--port", str(port), "--bind", "127.0.0.1"], self.folder, listens)
        )

    def _start_mlflow(self, service: dict[str, Any]) -> None:
        port = self._ports["mlflow:5000"]
        command = [{"0.0.0.0": "127.0.0.1", "5000": str(port)}.get(word, word) for word in service["command"]]
        health, environment = f"http://127.0.0.1:{port}/health", os.environ | self._local(service["environment"])
        environment["MLFLOW_AUTH_CONFIG_PATH"] = str(self.folder / "login.ini")
        (self.folder / "login.ini").write_text(self._config["configs"]["login"]["content"])
        self._start(
            "mlflow", Server(command, self.folder, lambda: requests.get(health, timeout=30).ok, env=environment)
        )
