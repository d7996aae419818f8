about: GPQA Diamond, AIME 2024 to 2026, HMMT and LiveCodeBench
form: trained
tasks: [gpqa_diamond, aime24, aime25, aime26, hmmt_feb25, hmmt_nov25, hmmt_feb26, livecodebench_2502_2505]
