"""What a leaderboard asks of the ledger, on SQLite and on PostgreSQL."""

from evalq.scheduler.ledger import current, publications
from evalq.scheduler.ledger.migrations.leaderboards import join_leaderboards
from evalq.scheduler.queue.run_ids import leaderboard_id
from tests.support.synthetic import cells, model, submit, work_off

BOARD = leaderboard_id("evalq")


def publish_all(ledger):
    kinds = []
    while own := publications.claim(ledger, "home"):
        rows = {"rows": {"a": "row a", "b": "row b"}, "as_of": current.board(ledger, BOARD).as_of}
        publications.finish(ledger, own, rows if own.kind == "leaderboard" else {"run_id": own.subject})
        kinds.append(own.kind)
    return kinds


def test_a_deleted_row_hides_its_model_until_that_is_submitted_again(ledger):
    for name in "ba":
        submit(ledger, model(name), cells(1))
    work_off(ledger)
    with ledger.write() as db:
        join_leaderboards(db)
    assert publish_all(ledger).count("leaderboard") == 1
    assert current.in_order_of_arrival(ledger, BOARD) == [("model", "b"), ("model", "a")]

    assert publications.hide_deleted(ledger, "home", {"row b"})
    assert list(current.board(ledger, BOARD).grid["lambada", 0]) == ["a"]
    submit(ledger, model("b"), cells(1))
    publications.finish(ledger, publications.claim(ledger, "home"), {"run_id": "its job"})
    assert not publications.hide_deleted(ledger, "home", {"row b"})
    assert publish_all(ledger) == ["summary", "leaderboard"]
