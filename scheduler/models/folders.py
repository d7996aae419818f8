"""The models in a training run's folder, or in the folders that a pattern matches."""

import glob
import os
from contextlib import suppress
from functools import partial
from pathlib import Path

from evalq.scheduler.models import weights
from evalq.scheduler.models.inspection import step_of
from evalq.scheduler.models.names import is_pattern
from evalq.scheduler.models.repositories import model_folder


def _has_config(checkpoint: Path) -> bool:
    try:
        return any((model_folder(checkpoint) / name).exists() for name in (weights.CONFIG, weights.ADAPTER_CONFIG))
    except OSError:
        return False


def checkpoints_in(run: Path, *, bare: bool = False) -> dict[Path, int]:
    """Each with its step. A link such as `latest` counts as the checkpoint that it points to.

    A step may have folders in several formats, as OLMo's has. Those with a config then stand for it.
    """
    found: dict[Path, Path] = {}
    step_in = partial(step_of, bare=bare or (run / "latest.txt").exists())
    for path in sorted(run.glob("*"), key=Path.is_symlink):
        with suppress(OSError, RuntimeError):
            named = path if step_in(path.name) is not None else path.resolve()
            if path.is_dir() and step_in(named.name) is not None:
                found.setdefault(path.resolve(), named)
    steps = {path: step_in(path.name) or 0 for path in found.values()}
    with_model = {step for path, step in steps.items() if _has_config(path)}
    return {path: step for path, step in steps.items() if step not in with_model or _has_config(path)}


def strays_in(run: Path) -> list[str]:
    """The folders of a run that hold weights, and whose names give no step."""
    known, found = {path.resolve() for path in checkpoints_in(run, bare=True)}, []
    for path in sorted(run.glob("[!.]*/")):
        with suppress(OSError, RuntimeError):
            if path.resolve() not in known and step_of(path.name, bare=True) is None:
                files = (file for depth in ("*", "*/*", "*/*/*") for file in path.glob(depth))
                found += [path.name] if any(weights.is_loadable(f.name) or f.suffix == ".distcp" for f in files) else []
    return found


def _models_at(folder: Path) -> list[Path]:
    if _has_config(folder):
        return [folder]
    # DeepSpeed keeps its raw shards in checkpoint-500/global_step500, which does not make that a run.
    return [] if step_of(folder.name) is not None else list(filter(_has_config, checkpoints_in(folder)))


def models_in(given: str) -> list[str]:
    """In training order. A folder that is a model itself stands for no checkpoint in it."""
    path = os.path.expanduser(given)  # noqa: PTH111 (`Path` raises for an unknown user)
    found = glob.glob(glob.escape(path)) or (glob.glob(path) if is_pattern(given) else [])  # noqa: PTH207
    models = [model for folder in found for model in _models_at(Path(folder))]
    return [
        str(model) for model in sorted(models, key=lambda each: (each.parent, step_of(each.name, bare=True) or 0, each))
    ]
