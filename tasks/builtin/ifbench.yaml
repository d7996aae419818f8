# IFBench (Pyatkin et al. 2025). It has IFEval's form and metrics, 58 other checks, and the loose accuracy as headline.
about: unfamiliar instructions that a program can check, such as "use only words of prime length"
topic: instruction following
shape: generation
data:
  url: https://raw.githubusercontent.com/allenai/IFBench/fcd289db21d43aaa96c6d9291d32561cd6e19305/data
  local: ifbench
  test: {file: IFBench_test.jsonl, rows: 300}
prompt: "{{ prompt }}"
part: "{{ instruction_id_list[0].split(':')[0] }}"
stops: []
max_tokens: 2048
scorer: ifbench
metrics: [prompt_level_loose_acc, prompt_level_strict_acc, inst_level_loose_acc, inst_level_strict_acc]
