# LiveCodeBench's code generation (Jain et al. 2024), with its authors' sampling. A name holds the first and the last
# month of its contests, as YYMM.
topic: code
shape: generation
data:
  hub: livecodebench/code_generation_lite@0fe84c3912ea0c4d4a78037083943e8f0c4dd505
  local: livecodebench
  test: {format: livecodebench}
variables:
  form: >-
    {% if starter_code %}Complete this code:{{ "\n\n```python\n" }}{{ starter_code }}{{ "\n```" }}
    {%- else %}Read the input from standard input, and write the answer to standard output.{% endif %}
prompt: "### Question\n{{ question }}\n\n### Format\n{{ form }}\n\n### Answer\n```python\n"
gap: ""
part: "{{ difficulty }}"
contamination: "{{ question }}"
stops: ["\n```"]
max_tokens: 2000
temperature: 0.2
top_p: 0.95
samples: 10
scorer: livecodebench
metrics: [pass@1]
shard_size: 8
chat:
  prompt: "Write a Python program that solves this problem.\n\n{{ question }}\n\n{{ form }}\n\nEnd with the whole \
    program in one code block."
  stops: []
tasks:
  livecodebench_2502_2505:
    about: contest problems of February to May 2025 (runs code)
    data: {test: {file: test6.jsonl}}
    where: "{{ '2025-02' <= date[:7] <= '2025-05' }}"
  livecodebench_2408_2505:
    about: contest problems of August 2024 to May 2025 (runs code; a download of gigabytes)
    data: {test: {file: "test[3-6].jsonl"}}
    where: "{{ '2024-08' <= date[:7] <= '2025-05' }}"
  livecodebench_2305_2505:
    about: all contest problems of release 6 (runs code; a download of gigabytes)
    data: {test: {file: test*.jsonl}}
