"""What a model's process tells of the shards that it is asked."""

from evalq.tasks.requests import Score
from evalq.workers.backends.base import LoadedModel
from evalq.workers.children.asking import Asker
from evalq.workers.engine.loading.load import engine_for
from tests import tiny
from tests.workers.engine import families


def test_shards_that_overlap_each_hear_their_own_progress():
    asker, heard = Asker(LoadedModel(engine_for(families.model(), tiny.tokenizer()), {})), ([], [])
    first, second = (
        asker.stream([Score(("She was" * at,), " unable") for at in range(1, count + 1)], told.append, window=64)
        for count, told in zip((4, 2), heard, strict=True)
    )
    for stream in (first, first, second):
        next(stream)
    list(first), list(second)
    assert [[message.share for message in told] for told in heard] == [[0.25, 0.5, 0.75, 1], [0.5, 1]]
