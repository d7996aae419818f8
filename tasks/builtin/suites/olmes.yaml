about: OLMES's ten tasks, each as cloze and as lettered choice
headline:
  about: the mean over ten tasks of the better of cloze and lettered choice
  parts_alike: true
tasks:
  - {task: [arc_easy_cloze, arc_easy_letters], best_of: arc_easy, limit: 1000}
  - {task: [arc_challenge_cloze, arc_challenge_letters], best_of: arc_challenge}
  - {task: [boolq_cloze, boolq_letters], best_of: boolq, limit: 1000}
  - {task: [commonsense_qa_cloze, commonsense_qa_letters], best_of: commonsense_qa}
  - {task: [hellaswag_cloze, hellaswag_letters], best_of: hellaswag, limit: 1000}
  - {task: [mmlu_cloze, mmlu_letters], best_of: mmlu}
  - {task: [openbookqa_cloze, openbookqa_letters], best_of: openbookqa}
  - {task: [piqa_cloze, piqa_letters], best_of: piqa, limit: 1000}
  - {task: [social_iqa_cloze, social_iqa_letters], best_of: social_iqa, limit: 1000}
  - {task: [winogrande_cloze, winogrande_letters], best_of: winogrande}
