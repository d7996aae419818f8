# Tests of a judge. The model gets the prompts that --judge would send it.
topic: judges
max_tokens: 1024
variables:
  grading: "{{ question | grading_prompt(output | string, row.get('criteria') or '', row.get('reference') or '') }}"
messages: "{{ [{'role': 'user', 'content': grading}] }}"
group: "{{ question }}"
tasks:
  evouna_tq:  # Wang et al. 2023, with its annotators' labels
    about: a judge's agreement with people on answers to TriviaQA (EVOUNA)
    data:
      url: &evouna https://raw.githubusercontent.com/wangcunxiang/QA-Eval/90007d39d4ef0720984f80d56a586c66d6241e70/EVOUNA
      local: evouna_tq
      test: {file: TQ.json, prepare: evouna}
    scorer: judge_grades
    metrics: [agreement, trivial_rule, false_pass_rate, false_fail_rate]

  judge_probes:
    about: how often constant and injected replies fool a judge
    data:
      url: *evouna
      local: evouna_tq
      test: {file: TQ.json, prepare: [evouna, judge_probes]}
    part: "{{ probe }}"
    scorer: judge_resists
    metrics: [fooled, agreement]

  llmbar:  # Zeng et al. 2024, with its annotators' labels
    about: a judge's agreement with people on pairs of responses, in both orders (LLMBar)
    data:
      url: https://raw.githubusercontent.com/princeton-nlp/LLMBar/900616bff90b6c6c8e1681f7d079250637c55992/Dataset/LLMBar
      local: llmbar
      test: {file: "*/dataset.json", format: llmbar, rows: 419, prepare: both_orders}
    messages: "{{ [{'role': 'user', 'content': input | pair_prompt(output_1, output_2)}] }}"
    group: "{{ input }}"
    part: "{{ row.get('subset') or '' }}"
    scorer: judge_prefers
    metrics: [agreement, trivial_rule, prefers_first]
