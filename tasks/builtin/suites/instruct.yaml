about: MMLU-Pro, GSM8K, MATH-500, BBH, IFEval, TruthfulQA, HumanEval and MBPP
chat_template: true
tasks: [mmlu_pro, gsm8k, math500, bbh, ifeval, truthfulqa, humaneval, mbpp]
