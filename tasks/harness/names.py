"""What evalq calls lm-eval's metrics, in a bridged task and in an imported result."""

from collections.abc import Sequence

IMPORTED = {"bleu": "sacrebleu", "word_perplexity": "perplexity", "exact_match_flexible_extract": "flexible_match"}
"""An imported result has evalq's own names, so that it can stand beside a built-in benchmark."""
_HEADLINES = ("acc_norm", "acc", "exact_match", "sacrebleu", "bits_per_byte")


def headline(metrics: Sequence[str]) -> str:
    """lm-eval has no headline. This is the usual one among the metrics, or else the first."""
    by_own_name = {IMPORTED.get(name, name): name for name in metrics}
    return next((by_own_name[name] for name in _HEADLINES if name in by_own_name), metrics[0])


def metric_name(metric: str, applied: str, filters: int) -> str:
    return f"{metric}/{applied}" if filters > 1 else metric


def columns(metric: str, applied: str) -> tuple[str, str]:
    """The two statistics of a mean that some documents may lack: its sum, and its count."""
    return f"{metric},{applied}:sum", f"{metric},{applied}:count"
