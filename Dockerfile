# One image for the workers, the watcher and the MLflow server. On Linux, torch's wheel brings CUDA with it.
FROM python:3.11.13-slim-bookworm

ENV PIP_NO_CACHE_DIR=1 PYTHONUNBUFFERED=1
COPY constraints.txt /src/
# The default build needs driver 580 or later. For an older one: https://download.pytorch.org/whl/cu126
ARG TORCH_INDEX
RUN pip install -c /src/constraints.txt ${TORCH_INDEX:+--extra-index-url "$TORCH_INDEX"} torch
# vLLM pins another torch, and compiles kernels when it starts.
ARG VLLM_VERSION
RUN if [ -n "$VLLM_VERSION" ]; then \
        apt-get update && apt-get install -y --no-install-recommends g++ && rm -r /var/lib/apt/lists \
        && python -m venv /opt/vllm && /opt/vllm/bin/pip install "vllm==$VLLM_VERSION"; \
    fi
RUN apt-get update && apt-get install -y --no-install-recommends bubblewrap && rm -r /var/lib/apt/lists
COPY . /src
RUN pip install -c /src/constraints.txt '/src[baselines,s3]' && rm -r /src

# compose.yaml runs it as the owner of the checkpoints, so any user may write to the volumes.
RUN useradd --uid 1000 --no-create-home evalq && install -d -m 1777 /cache /mlflow
ENV USER=evalq HOME=/cache HF_HOME=/cache/huggingface EVALQ_HOME=/cache/evalq
USER evalq
WORKDIR /cache
CMD ["evalq", "worker", "--gpus", "all"]
