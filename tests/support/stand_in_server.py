"""A loopback server that answers as the real ones do, quirks included, for tests and benchmarks.

The servers here have a script for a model. Those in `stand_in_vllm` run a real one.
"""

import json
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

Reply = tuple[int, Any] | tuple[int, Any, dict[str, str]]
DROP = (0, None)
"""As a reply: the connection is closed without one."""


class Refusal(Exception):
    def __init__(self, message: str, status: int = 400) -> None:
        self.reply = status, {"error": {"message": message}}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        status, reply, *headers = self.server.owner.handle(self.path, body, self.headers.get("Authorization"))
        if not status:
            self.close_connection = True
            return
        data = json.dumps(reply).encode()
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", "Content-Length": len(data), **dict(*headers)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST

    def log_message(self, *_: object) -> None:
        pass


class _Listener(ThreadingHTTPServer):
    request_queue_size = 1024

    def process_request(self, request, address) -> None:
        self.connections.append(request)
        super().process_request(request, address)

    def handle_error(self, request, address) -> None:
        """A client may leave at any time."""


class StandIn:
    """The HTTP side. A subclass has a method for each path: `v1_models` for /v1/models."""

    def __init__(self, *, key: str | None = None, port: int = 0) -> None:
        self.key, self.port = key, port
        self.requests: list[tuple[str, dict[str, Any]]] = []
        self.authorizations: set[str | None] = set()
        self.fault: Callable[[str, dict[str, Any]], Reply | None] = lambda path, body: None
        """May answer in the server's place."""

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}/v1"

    def start(self) -> Self:
        self._listener = _Listener(("127.0.0.1", self.port), _Handler)
        self._listener.owner, self._listener.connections = self, []
        self.port = self._listener.server_port
        threading.Thread(target=self._listener.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def stop(self, *_: object) -> None:
        self._listener.shutdown()
        self._listener.server_close()
        for connection in self._listener.connections:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    __enter__, __exit__ = start, stop

    def handle(self, path: str, body: dict[str, Any], authorization: str | None) -> Reply:
        self.requests.append((path, body))
        self.authorizations.add(authorization)
        if self.key and path.startswith(("/v1", "/inference")) and authorization != f"Bearer {self.key}":
            return 401, {"error": {"message": f"Incorrect API key: {authorization}"}}
        if not (method := getattr(self, path.strip("/").replace("/", "_"), None)):
            return 404, {"detail": "Not Found"}
        try:
            return self.fault(path, body) or (200, method(body))
        except Refusal as refusal:
            return refusal.reply

    def sent(self, path: str = "completions") -> list[dict[str, Any]]:
        return [body for at, body in self.requests if at.endswith(path)]


class Pace:
    """As a `fault`: each completion takes `seconds`, and at most `count` are worked on at once. Others wait."""

    def __init__(self, count: int, seconds: float) -> None:
        self._free, self._seconds = threading.Semaphore(count), seconds
        self.started: list[tuple[float, dict[str, Any]]] = []

    def __call__(self, path: str, body: dict[str, Any]) -> None:
        if path.endswith(("completions", "generate")):
            with self._free:
                self.started.append((time.monotonic(), body))
                time.sleep(self._seconds)


class Scripted(StandIn):
    """A text server with one token a word, whose model is the function `say`. Like OpenAI's, it cuts at stops."""

    def __init__(self, say: Callable[[str], str], *, name: str = "m", **options: Any) -> None:
        super().__init__(**options)
        self.say, self.name = say, name

    def v1_models(self, body):
        return {"data": [{"id": self.name, "owned_by": "somebody", "created": time.time()}]}

    def read(self, prompt: str) -> int:
        return len(prompt.split())

    def _written(self, prompt, body):
        if body["model"] != self.name:
            raise Refusal(f"model '{body['model']}' not found", 404)
        if not isinstance(prompt, str):
            raise Refusal("prompt must be a string")
        words = self.say(prompt).split(" ")
        text, limit = " ".join(words[: body["max_tokens"]]), len(words) > body["max_tokens"]
        cut = min((at for stop in body.get("stop") or () if (at := text.find(stop)) >= 0), default=None)
        usage = {"prompt_tokens": self.read(prompt), "completion_tokens": len(text[:cut].split())}
        return text[:cut], "length" if limit and cut is None else "stop", {"model": self.name, "usage": usage}

    def v1_completions(self, body):
        text, reason, rest = self._written(body["prompt"], body)
        return {"choices": [{"index": 0, "text": text, "finish_reason": reason}], **rest}

    def v1_chat_completions(self, body):
        text, reason, rest = self._written(" ".join(f"<turn> {each['content']}" for each in body["messages"]), body)
        return {"choices": [{"message": self.message(text), "finish_reason": reason}], **rest}

    def message(self, text: str) -> dict[str, Any]:
        return {"content": text}


class Ollama(Scripted):
    """Wraps every prompt in a template, and cuts one that is too long with a 200."""

    def read(self, prompt: str) -> int:
        return min(len(prompt.split()) + 9, 64)


class Hosted(Scripted):
    """A reasoning model at OpenAI: chat only, no unknown field, and a thought that is counted but not shown."""

    v1_completions = None

    def v1_chat_completions(self, body):
        known = {"model", "messages", "max_completion_tokens", "temperature", "seed", "reasoning_effort"}
        if unknown := body.keys() - known:
            raise Refusal(f"Unsupported parameter: {min(unknown)}")
        if body.get("reasoning_effort") == "none":
            raise Refusal("'reasoning_effort' does not support 'none' with this model.")
        if body["temperature"] != 1:
            raise Refusal("'temperature' does not support 0 with this model. Only the default (1) value is supported.")
        reply = super().v1_chat_completions(body | {"max_tokens": body["max_completion_tokens"]})
        reply["usage"]["completion_tokens_details"] = {"reasoning_tokens": 5}
        return reply

    def message(self, text: str) -> dict[str, Any]:
        return {"content": text.partition("</think>")[2] or None}
