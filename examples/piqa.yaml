# PIQA (Bisk et al. 2020), prompted as lm-eval's piqa.
about: the better of two ways to reach a physical goal
shape: choice
data:
  hub: baber/piqa@142f6d7367fd9877f0fb3b5734ea6a545f54cdd1
  test: piqa_validation.parquet
  demonstrations: piqa_train.parquet
prompt: "Question: {{ goal }}\nAnswer:"
choices: ["{{ sol1 }}", "{{ sol2 }}"]
answer_index: "{{ label }}"
metrics: [acc_norm, acc]
demonstrations:
  spare_draw: true
