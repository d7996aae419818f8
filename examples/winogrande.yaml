# WinoGrande (Sakaguchi et al. 2020), prompted as lm-eval's winogrande.
# Each choice is a context, and the rest of the sentence is scored after it.
about: which of two nouns fills the blank
shape: choice
data:
  hub: allenai/winogrande@01e74176c63542e6b0bcb004dcdea22d94fb67b5
  test: winogrande_xl/validation-*.parquet
  demonstrations: winogrande_xl/train-*.parquet
prompts:
  - "{{ sentence.partition('_')[0] }}{{ option1 }}"
  - "{{ sentence.partition('_')[0] }}{{ option2 }}"
continuation: "{{ sentence.partition('_')[2] | trim }}"
answer_index: "{{ answer | int - 1 }}"
metrics: [acc]
demonstrations:
  spare_draw: true
