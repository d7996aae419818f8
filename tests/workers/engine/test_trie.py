"""The layout of rows as a trie, on lists of integers."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from evalq.workers.engine.paths import trie
from evalq.workers.engine.tokenizing.rows import TokenRow

SEQUENCES = st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=9).map(tuple), min_size=1, max_size=10)


def _laid_out(sequences):
    rows = [TokenRow(at, tokens, (0,)) for at, tokens in enumerate(sorted(sequences))]
    return rows, *trie.lay_out((), np.empty(0, dtype=np.int64), rows, 0)


@given(SEQUENCES)
def test_each_distinct_prefix_is_computed_once_and_every_row_reads_back(sequences):
    rows, branches, places = _laid_out(sequences)
    cache = [token for branch in branches for token in branch.tokens]
    prefixes = {tokens[:end] for tokens in sequences for end in range(1, len(tokens) + 1)}
    assert len(cache) == len(prefixes) == trie.size(sequences)
    assert [tuple(cache[slot] for slot in slots) for slots in places] == [row.tokens for row in rows]


@given(SEQUENCES, st.integers(1, 12))
def test_a_token_sees_its_ancestors_and_itself_and_nothing_else(sequences, size):
    _, branches, places = _laid_out(sequences)
    ancestors = {slot: slots[: at + 1].tolist() for slots in places for at, slot in enumerate(slots.tolist())}
    seen = []
    for tile in trie.tiles(branches, size):
        assert len(tile.positions) <= size
        for branch, position in zip(tile.branch, tile.positions, strict=True):
            seen.append(tile.keys[tile.sees[branch] & (tile.key_positions <= position)].tolist())
    assert seen == [ancestors[slot] for slot in range(len(ancestors))]


@given(SEQUENCES, st.integers(0, 30))
def test_the_rows_taken_fit_the_room(sequences, room):
    rows, _, _ = _laid_out(sequences)
    count = trie.rows_that_fit((), rows, room, sequences=1, output=lambda row: 0)
    assert trie.size([row.tokens for row in rows[:count]]) <= room
    assert (count == len(rows)) == (trie.size(sequences) <= room)


def test_a_cached_position_is_run_again_if_its_logits_are_wanted():
    cached = (1, 2, 3, 4)
    assert trie.reusable(cached, [TokenRow(0, (1, 2, 3, 5, 6), (7,))]) == 3
    assert trie.reusable(cached, [TokenRow(0, (1, 2, 3, 5), (3, 5, 7))]) == 1


def test_decoding_tiles_are_small_for_unrelated_rows_and_large_under_a_long_prefix():
    assert trie.decoding_tile([np.arange(40)] * 64, cached=64 * 40, largest=256) <= 8
    assert trie.decoding_tile([np.arange(1010)] * 32, cached=1000 + 32 * 10, largest=256) == 32


def test_prefill_tiles_grow_with_the_context():
    sizes = [trie.prefill_tile([trie.Branch((0,) * 10, np.arange(length))], 256) for length in (50, 300, 2000)]
    assert sizes == [64, 128, 256]
