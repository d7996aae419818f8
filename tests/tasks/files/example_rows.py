"""Model-written rows in the form of the data sets that the examples name. Each function makes row `n`."""

_THINGS = ("kettle", "ladder", "cup", "rope", "lamp", "wheelbarrow", "pen")


def _thing(n):
    return _THINGS[n % len(_THINGS)]


def arc(n):
    labels = list("1234" if n % 3 == 0 else "ABCDE"[: 3 + n % 3])
    choices = {"text": [f"a {_thing(n + at)}" for at in range(len(labels))], "label": labels}
    return {"id": str(n), "question": f"Which weighs {n} kg?", "choices": choices, "answerKey": labels[n % 4]}


def piqa(n):
    return {
        "goal": f"To dry {n} socks,",
        "sol1": f"use a {_thing(n)}.",
        "sol2": f"find the {_thing(n + 2)}",
        "label": n % 2,
    }


def winogrande(n):
    sentence = f"The {_thing(n)} hit the {_thing(n + 1)} {n} times, so the _ broke."
    return {"sentence": sentence, "option1": _thing(n), "option2": _thing(n + 1), "answer": str(1 + n % 2)}


def mmlu(n):
    subject = ("anatomy", "high_school_physics")[n % 2]
    choices = [_thing(n + at) for at in range(4)]
    return {"question": f" What is {{part}} {n}?\n", "subject": subject, "choices": choices, "answer": n % 3}


def gsm8k(n):
    total = f"{n * 500:,}"
    return {
        "question": f"A {_thing(n)} costs $500. And {n}?",
        "answer": f"{n} * 500 = <<{n}*500>>{total}\n#### {total}",
    }


WIKIHOW = {
    "activity_label": "Home and Garden",
    "ctx_a": "[header] How to oil a gate [title] Clean the hinge. [step] Use a rag.",
    "ctx_b": "then WAIT",
    "endings": ["[substeps] Add oil. [title] Swing it.", "Paint  the rag.", " Sing.", "Sell the [old] gate."],
    "label": 0,
}
"""The reference copy of HellaSwag has no row with these marks."""
