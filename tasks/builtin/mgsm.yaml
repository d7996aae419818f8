# MGSM (Shi et al. 2022), with its authors' eight worked examples in the language of the question.
about: 250 of GSM8K's problems in each of 11 languages
topic: languages
shape: generation
data:
  url: https://raw.githubusercontent.com/google-research/url-nlp/452a21ad3dae5668c06ceeac21ff073e1e40f9be/mgsm
  local: mgsm
  test: {file: mgsm_*.tsv, format: mgsm, rows: 2750, prepare: mgsm}
  demonstrations: {file: exemplars.py, format: mgsm_examples, rows: 88, prepare: mgsm}
prompt: "{{ question_label }}{{ question }}\n{{ answer_label }}"
answer: "{{ answer_number }}"
shown: "{{ answer }}"
part: "{{ language }}"
group: "{{ original }}"
contamination: "{{ question }}"
demonstrations: {draw: first, same_part: true}
k: [8]
stops: ["\n\n"]
max_tokens: 1024
scorer: translated_number
metrics: [accuracy]
chat: {stops: [], max_tokens: 2048}
