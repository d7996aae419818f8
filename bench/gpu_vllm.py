"""Times vLLM on the sampled outputs of `bench.gpu`, with random weights of the same shape."""

import json
import os
import shlex
import shutil
import tempfile
import time
import urllib.request

from bench import gpu_work
from bench.gpu_targets import PROMPT_TOKENS


def seconds(shape: str, dtype: str, tokens: int) -> float | None:
    """None if there is no `vllm` program, on the path or in EVALQ_VLLM."""
    program = os.environ.get("EVALQ_VLLM") or "vllm"
    if not shutil.which(shlex.split(program)[0]):
        return None
    from evalq.workers.backends.served import vllm_process  # a machine with no vLLM may lack what this imports

    config = gpu_work.config(shape)
    config.architectures, config.max_position_embeddings = ["LlamaForCausalLM"], 2 * PROMPT_TOKENS + tokens
    requests = gpu_work.samples(16, 8, PROMPT_TOKENS, tokens, config.vocab_size)
    body = {"prompt": [list(map(int, request.context[0].split())) for request in requests], "ignore_eos": True}
    body |= {"temperature": requests[0].temperature, "top_p": requests[0].top_p}
    with tempfile.TemporaryDirectory() as folder:
        config.save_pretrained(folder)
        gpu_work.numbers(config.vocab_size).save_pretrained(folder)
        arguments = vllm_process.arguments_for(folder, folder, None, dtype, False)
        server = vllm_process.VllmProcess(program, [*arguments, "--load-format", "dummy"])
        try:
            server.wait_until_ready()
            headers = {"Authorization": f"Bearer {server.key}", "Content-Type": "application/json"}
            for limit in (8, tokens):  # the first warms it up
                data, start = json.dumps(body | {"model": server.model, "max_tokens": limit}), time.perf_counter()
                request = urllib.request.Request(f"{server.root}/v1/completions", data.encode(), headers)
                with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
                    reply.read()
            return time.perf_counter() - start
        finally:
            server.stop()
