"""Brings the results files of lm-eval's older releases into the layout of the newest."""

import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

Json = Mapping[str, Any]


def is_results_file(file: Path) -> bool:
    """Older releases let the user name the file, so it is known by how it starts."""
    with file.open("rb") as opened:
        return bool(re.match(rb'\s*{\s*"results"\s*:\s*{', opened.read(100)))


def in_newest_layout(content: Json) -> Json:
    """0.3 has no filters, and one number of demonstrations for the run. Before 0.4.3, no task has its size."""
    config, results = content["config"], content["results"]
    if "n-shot" not in content:
        results = {task: {_with_filter(key): value for key, value in given.items()} for task, given in results.items()}
        content = {**content, "results": results, "n-shot": dict.fromkeys(results, config["num_fewshot"])}
    if "n-samples" not in content:
        sizes = {task: {"effective": _size(given, config.get("limit"))} for task, given in results.items()}
        content = {**content, "n-samples": sizes}
    return content


def _with_filter(key: str) -> str:
    return key if "," in key else f"{key},none"


def _size(scores: Json, limit: float | None) -> int:
    """The number of documents, which a share and its standard error give away. It is 0 if nothing does."""
    for key, share in scores.items():
        metric, _, applied = key.partition(",")
        stderr = scores.get(f"{metric}_stderr,{applied}")
        if isinstance(stderr, float) and stderr > 0 and 0 < share < 1:
            size: float = share * (1 - share) / stderr**2 + 1
            if all(math.isclose(count, round(count), abs_tol=1e-3) for count in (size, size * share)):
                return round(size)
    return int(limit) if limit and limit >= 1 else 0
