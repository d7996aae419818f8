about: MMLU-Pro, GSM8K, MATH-500, BBH, IFEval, TruthfulQA, HumanEval and MBPP
form: trained
tasks: [mmlu_pro, gsm8k, math500, bbh, ifeval, truthfulqa, humaneval, mbpp]
