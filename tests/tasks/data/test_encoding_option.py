"""`--encoding`, from each command to the files that it settles."""

import json
import shlex

from tests import inprocess
from tests.inprocess import command, evaluate
from tests.support.costless import checkpoint

TASK = "cities.csv:вид"


def test_encoding_settles_a_table_and_a_corpus(user, capsys):
    rows = [f"Москва {at},{'аб'[at % 2]}\n" for at in range(8)]  # noqa: RUF001
    (user.folder / "cities.csv").write_text("".join(["город,вид\n", *rows]), encoding="cp1251")
    (user.folder / "corpus.txt").write_text("".join(rows), encoding="cp1251")
    with inprocess.as_user(user):
        assert 'There is no encoding "cp9"' in command(capsys, "tasks", "lambada", "--encoding", "cp9", code=2)[1]
        out, err = command(capsys, "tasks", TASK, "--encoding", "cp1251")
        assert "The город is Москва" in out and "cities.csv was read as cp1251" in err

        model = checkpoint(user.folder / "model")
        assert evaluate(model, task=TASK, k=0, encoding="cp1251").complete
        (again,) = (line for line in command(capsys, "report", "model")[0].splitlines() if "evalq submit" in line)
        planned = json.loads(command(capsys, *shlex.split(again)[1:], "--dry-run", "--json")[0])
        assert [job["reused"] for job in planned["jobs"]] == [True]

        check = "contamination", "--task", TASK, "--corpus", "corpus.txt", "--encoding", "cp1251", "--json"
        out, err = command(capsys, *check)
        assert json.loads(out)["benchmarks"][0]["dirty"] == 4 and "corpus.txt was read as cp1251" in err
