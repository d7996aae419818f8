"""A loopback HTTP server whose replies a test decides."""

import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Reply:
    body: bytes = b""
    status: int = 200
    headers: dict = field(default_factory=dict)
    cut: bool = False
    """The connection closes halfway through the body."""
    hang: bool = False


@contextmanager
def serving(respond):
    """`respond(method, path)` gives a `Reply`. The server has its `url`, and lists what it was asked in `asked`."""
    closing = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            server.asked.append((self.command, self.path))
            reply = respond(self.command, self.path)
            if reply.hang:
                closing.wait()
                return
            with suppress(ConnectionError):
                self.send_response(reply.status)
                for name, value in {"Content-Length": len(reply.body), **reply.headers}.items():
                    self.send_header(name, str(value))
                self.end_headers()
                if self.command != "HEAD":
                    self.wfile.write(reply.body[: len(reply.body) // 2] if reply.cut else reply.body)

        do_GET = do_HEAD = do_CONNECT = answer

        def log_message(self, *unused):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            closing.set()
            server.shutdown()
