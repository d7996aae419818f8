"""GPT-3's contamination check (Brown et al. 2020, appendix C): which instances share an n-gram with a corpus."""

from evalq.tasks.contamination.search import Dirty, Occurrence, Overlap, find_overlap

__all__ = ["Dirty", "Occurrence", "Overlap", "find_overlap"]
