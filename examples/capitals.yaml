# A task on a small local file. The rows are model-written.
#   evalq submit --model openai-community/gpt2 --task examples/capitals.yaml
about: the capital of a country
shape: generation
data: capitals.csv
prompt: "Q: What is the capital of {{ country }}?\nA:"
answer: "{{ capital }}"
part: "{{ continent }}"
metrics: [accuracy_normalized, accuracy]
k: [0, 4]
max_tokens: 12
contamination: "What is the capital of {{ country }}? {{ capital }}"
