"""lm-eval's tasks as a user meets them: through the command, with a real model, and beside imported results."""

import json
import subprocess
import sys

import pytest

from tests import tiny
from tests.tasks.harness import team

pytestmark = pytest.mark.slow
REAL = ("no_prompt", "judged", "spread", "maths", "pages", "by_size")


def test_a_teams_folder_gives_lm_evals_numbers_and_pairs_with_its_history(real_user):
    user, folder = real_user, team.write(real_user.folder / "team")
    user.environment |= {"HF_HOME": str(user.folder / "hf"), "HF_HUB_OFFLINE": "1"}
    model = tiny.checkpoint(user.folder / "tiny", window=96)  # the last pages take several windows
    command = ["--model", "hf", "--model_args", f"pretrained={model}", "--include_path", folder, "--device", "cpu"]
    command += ["--tasks", ",".join(REAL), "--gen_kwargs", "max_gen_toks=6", "--output_path", "old", "--log_samples"]
    code = "import lm_eval.api.metrics as m, lm_eval.evaluator_utils as u; u.stderr_for_metric = lambda **_: None\n"
    code += "from lm_eval.__main__ import cli_evaluate; cli_evaluate()"
    quietly = {"cwd": user.folder, "env": user.environment, "capture_output": True}
    subprocess.run([sys.executable, "-c", code, "run", *command], check=True, **quietly)
    theirs = json.loads(next(user.folder.glob("old/*/results_*")).read_text())["results"]

    (user.folder / "mixed.yaml").write_text(json.dumps([f"team:{name}" for name in REAL]))
    options = ["--model", model, "--suite", "mixed.yaml", "--max-tokens", 6]
    user.run("submit", *options)
    ours = {row["benchmark"]: row for row in user.json("report", "tiny")["results"]}
    assert ours.keys() == set(REAL)
    for name, row in ours.items():
        for key, value in theirs[name].items():
            metric, _, applied = key.partition(",")
            if applied and not metric.endswith("_stderr"):
                own = row["scores"][metric if applied == "none" else f"{metric}/{applied}"]["value"]
                assert own == pytest.approx(value, rel=1e-4), (name, key)

    user.run("import", "old")
    cells = {cell["benchmark"]: cell for cell in user.json("compare", "lm-eval:tiny", "tiny", code=3)["cells"]}
    assert {name for name, cell in cells.items() if cell["verdict"] == "missing"} == {"spread", "no_prompt"}
    assert cells["maths"]["metric"] == "exact_match/strict-match"
    assert [cells[name]["delta"] for name in ("judged", "maths", "pages", "by_size")] == pytest.approx(
        [0] * 4, abs=1e-4
    )
