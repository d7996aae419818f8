"""Translation scores as per-sentence statistics. sacrebleu counts and scores; XLM's tokenization is ours."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

NAMES = ("bleu", "sacrebleu", "sacrebleu_intl", "chrf", "ter")
UNSPACED = dict.fromkeys(("zh", "zho", "cmn", "yue"), "zh")
UNSPACED |= dict.fromkeys(("ja", "jpn", "th", "tha", "lo", "lao", "km", "khm", "my", "mya", "bo", "bod"), "char")
"""Languages that put no spaces between words, each with sacrebleu's tokenizer for it."""
_UNSPACED_LETTER = re.compile("[\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]")
_ROMANIAN = str.maketrans("ŞşŢţȘșȚțĂăÂâÎî", "SsTtSsTtAaAaIi")


@cache
def _scorer(name: str, language: str = "en") -> Any:
    from sacrebleu.metrics.bleu import BLEU
    from sacrebleu.metrics.chrf import CHRF
    from sacrebleu.metrics.ter import TER

    unspaced = UNSPACED.get(language)
    return {
        "bleu": lambda: BLEU(tokenize=unspaced or "none", smooth_method="none", force=True),  # equals multi-bleu.perl
        "sacrebleu": lambda: BLEU(tokenize=unspaced),
        "sacrebleu_intl": lambda: BLEU(tokenize=unspaced or "intl"),
        "chrf": CHRF,
        "ter": lambda: TER(normalized=bool(unspaced), asian_support=bool(unspaced)),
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
    """XLM's chain of Moses scripts, with the places fixed where sacremoses differs from Perl."""
    normalizer, tokenizer = _moses(language)
    text = normalizer.normalize(text + "\n")  # Perl's rules see the line end
    if language == "ro":
        text = re.sub(r"(\d)\u00a0(\d)", r"\1.\2", text).translate(_ROMANIAN)
    text = "".join(" " if unicodedata.category(character).startswith("C") else character for character in text)
    tokens: list[str] = tokenizer.tokenize(text, escape=False)
    if tokens and tokens[-1].endswith(".") and tokens[-1].strip("."):
        tokens[-1:] = [tokens[-1][:-1], "."]
    return " ".join(tokens)


def looks_unspaced(text: str) -> bool:
    return len(_UNSPACED_LETTER.findall(text)) > len(text) / 3


def sentence_statistics(name: str, output: str, reference: str, language: str) -> list[float]:
    if name == "bleu" and language not in UNSPACED:
        output, reference = xlm_tokenize(output, language), xlm_tokenize(reference, language)
    # These two private methods are the ones that sacrebleu's own significance tests are built on.
    return list(_scorer(name, language)._extract_corpus_statistics([output], [[reference]])[0])


def corpus_score(name: str, sums: Sequence[float]) -> float:
    return float(_scorer(name)._compute_score_from_stats(list(sums)).score)


def signatures(names: Iterable[str], language: str) -> dict[str, str]:
    """sacrebleu's signature of each score. Call it after the statistics, which settle the number of references."""
    moses = {} if language in UNSPACED else {"bleu": "xlm-moses|"}
    return {name: moses.get(name, "") + str(_scorer(name, language).get_signature()) for name in names}
