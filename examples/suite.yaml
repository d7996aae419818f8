# A suite is a list of tasks. Paths start from this file's folder.
#   evalq submit --model openai-community/gpt2 --suite examples/suite.yaml
- capitals.yaml
- held_out.yaml
- task: smoke_choice
  k: [0, 2]
  limit: 8
