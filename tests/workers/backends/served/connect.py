"""A served model, as a worker would hold it."""

import threading
from contextlib import closing, contextmanager

from evalq.workers.backends.served.client import Client
from evalq.workers.backends.served.model import ServedModel
from evalq.workers.backends.served.probe import probe
from evalq.workers.backends.served.slots import RequestSlots


@contextmanager
def connected(server, tokenizer=None, *, name="m", key=None, concurrency=4):
    with (
        server,
        closing(Client(server.url, name, key, concurrency=concurrency)) as client,
        closing(RequestSlots(concurrency)) as slots,
    ):
        model = ServedModel(client, slots, probe(client, tokenizer), tokenizer)
        server.requests.clear()
        try:
            yield model
        finally:  # an error does not wait for the requests in flight
            for thread in threading.enumerate():
                if thread.name == "slot":
                    thread.join()
