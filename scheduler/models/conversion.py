"""Runs the user's command that turns a trainer's raw checkpoint into one that transformers loads."""

import re
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

from evalq import processes
from evalq.errors import InputError, redact
from evalq.scheduler.models import weights
from evalq.scheduler.models.repositories import model_folder


def words_of(command: str) -> list[str]:
    """The command's arguments. No shell reads them, so a folder's name is never taken for code."""
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise InputError(f"--convert cannot be read ({error}). Close its quotation marks.") from None
    if not all(any(mark in word for word in words) for mark in ("{checkpoint}", "{output}")):
        raise InputError(
            "--convert needs both {checkpoint} and {output}, as in 'python to_hf.py {checkpoint} {output}'."
        )
    if not shutil.which(words[0]):
        raise InputError(f"--convert starts with {words[0]}, which is no program here. Correct it, or its path.")
    return words


def is_raw(checkpoint: Path) -> bool:
    """Whether it holds a trainer's own shards, all written as far as can be told, and no weights to load."""
    if any(weights.is_loadable(each.name) for each in model_folder(checkpoint).iterdir()):
        return False
    files = [each for each in checkpoint.rglob("*") if each.is_file()]
    # PyTorch writes a distributed checkpoint's `.metadata` last.
    unfinished = any(each.suffix == ".distcp" and not each.with_name(".metadata").exists() for each in files)
    return not unfinished and any(each.suffix in (".distcp", ".pt", ".pth", ".safetensors", ".ckpt") for each in files)


def convert(command: str, checkpoint: Path, target: Path) -> None:
    """Make `target`, which appears whole, unless it is there. Raises `InputError` if the command fails."""
    if target.exists():
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".part-") as scratch, tempfile.TemporaryFile() as said:
        output = Path(scratch, "files")
        output.mkdir()
        places = {"{checkpoint}": str(checkpoint.absolute()), "{output}": str(output)}
        words = [re.sub(r"\{checkpoint\}|\{output\}", lambda mark: places[mark[0]], word) for word in words_of(command)]
        program = processes.start_program(words, stdout=said, stderr=subprocess.STDOUT)
        try:
            code = program.wait()
        finally:
            processes.stop(program, 10)
        if code or not any(output.iterdir()):
            said.seek(max(said.seek(0, 2) - 400, 0))
            problem = f"ended with code {code}" if code else "wrote nothing to {output}"
            last = redact(" ".join(said.read().decode(errors="replace").split()))
            raise InputError(f"--convert {problem} on {checkpoint.name}. {last}".strip())
        output.rename(target)
