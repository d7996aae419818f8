"""Translation scores as per-sentence statistics. sacrebleu counts and scores; XLM's tokenization is ours."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

NAMES = ("bleu", "sacrebleu", "sacrebleu_intl", "chrf", "ter")
_ROMANIAN = str.maketrans("ŞşŢţȘșȚțĂăÂâÎî", "SsTtSsTtAaAaIi")


@cache
def _scorer(name: str) -> Any:
    from sacrebleu.metrics.bleu import BLEU
    from sacrebleu.metrics.chrf import CHRF
    from sacrebleu.metrics.ter import TER

    return {
        "bleu": lambda: BLEU(tokenize="none", smooth_method="none", force=True),  # equals multi-bleu.perl
        "sacrebleu": BLEU,
        "sacrebleu_intl": lambda: BLEU(tokenize="intl"),
        "chrf": CHRF,
        "ter": TER,
    }[name]()  # type: ignore[operator]


@cache
def _moses(language: str) -> tuple[Any, Any]:
    from sacremoses import MosesPunctNormalizer, MosesTokenizer

    # Perl applies the German quote-and-comma rule to Romanian too, but not the German rule for numbers.
    romanian = language == "ro"
    normalizer = MosesPunctNormalizer(
        "de" if romanian else language, norm_numbers=not romanian, pre_replace_unicode_punct=True, perl_parity=True
    )
    return normalizer, MosesTokenizer(language)


def xlm_tokenize(text: str, language: str) -> str:
    """XLM's chain of Moses scripts, with the places mended where sacremoses differs from Perl."""
    normalizer, tokenizer = _moses(language)
    text = normalizer.normalize(text + "\n")  # Perl's rules see the line end
    if language == "ro":
        text = re.sub(r"(\d)\u00a0(\d)", r"\1.\2", text).translate(_ROMANIAN)
    text = "".join(" " if unicodedata.category(character).startswith("C") else character for character in text)
    tokens: list[str] = tokenizer.tokenize(text, escape=False)
    if tokens and tokens[-1].endswith(".") and tokens[-1].strip("."):
        tokens[-1:] = [tokens[-1][:-1], "."]
    return " ".join(tokens)


def sentence_statistics(name: str, output: str, reference: str, language: str) -> list[float]:
    if name == "bleu":
        output, reference = xlm_tokenize(output, language), xlm_tokenize(reference, language)
    # These two private methods are the ones that sacrebleu's own significance tests are built on.
    return list(_scorer(name)._extract_corpus_statistics([output], [[reference]])[0])


def corpus_score(name: str, sums: Sequence[float]) -> float:
    return float(_scorer(name)._compute_score_from_stats(list(sums)).score)


def signatures(names: Iterable[str]) -> dict[str, str]:
    """sacrebleu's signature of each score. Call it after the statistics, which settle the number of references."""
    return {name: ("xlm-moses|" if name == "bleu" else "") + str(_scorer(name).get_signature()) for name in names}
