"""What a submit says about work that another back end would do much sooner."""

from collections.abc import Sequence

from evalq.scheduler.ledger.responses import ToAsk
from evalq.scheduler.models.refs import DEFAULT_BACKEND, ResolvedModel
from evalq.scheduler.queue.jobs import Job
from evalq.tasks.text.definition import GENERATING

_LONG_OUTPUT, _MANY_TOKENS = 2048, 5_000_000


def faster_backend(model: ResolvedModel, jobs: Sequence[Job], to_ask: ToAsk, *, has_gpu: bool) -> str | None:
    """Advice for millions of tokens in long outputs on a GPU, where vLLM's kernels count most."""
    tokens = sum(
        job.output_limit
        * job.samples
        * sum(len(to_ask.get((job.spec.key, at), ())) for at in range(len(job.frozen.shards)))
        for job in jobs
        if job.frozen.definition["shape"] in GENERATING and job.output_limit >= _LONG_OUTPUT
    )
    if not (has_gpu and model.ref.backend == DEFAULT_BACKEND and tokens >= _MANY_TOKENS):
        return None
    return (
        f"{model.naming.name} may write {tokens / 1e6:,.0f} million tokens in long outputs. "
        "--backend vllm is likely to be several times quicker at that."
    )
