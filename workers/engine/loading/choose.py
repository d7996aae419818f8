"""Gives a model the fastest path that a self-check shows to be right."""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from evalq.errors import ModelError, describe
from evalq.workers.engine.attention import interface
from evalq.workers.engine.loading import kernels
from evalq.workers.engine.loading.reader import window_of
from evalq.workers.engine.loading.self_check import SelfCheck
from evalq.workers.engine.paths.base import Budget, ForwardPath
from evalq.workers.engine.paths.branched import Branched
from evalq.workers.engine.paths.graphs import Graphs
from evalq.workers.engine.paths.hybrid import Hybrid
from evalq.workers.engine.paths.packed import Packed
from evalq.workers.engine.paths.padded import Padded
from evalq.workers.engine.paths.paged import Paged
from evalq.workers.engine.paths.seq2seq import EncoderDecoder

_log = logging.getLogger(__name__)


def choose_path(model: Any, budget: Budget, *, share_prefixes: bool) -> ForwardPath:
    if model.config.is_encoder_decoder:
        return EncoderDecoder(model, budget)
    if getattr(model.config.get_text_config(), "attn_logit_softcapping", None):
        model.set_attn_implementation("eager")  # transformers' default attention leaves the cap out
    kernels.group_experts(model)
    path = _Choice(model, budget).best(share_prefixes)
    path.reset(budget)
    _log.info("The model takes the %s.", path)
    return path


class _Choice:
    def __init__(self, model: Any, budget: Budget) -> None:
        self._model, self._budget = model, budget
        self._check, self._length = SelfCheck(model), window_of(model.config)
        self._reason = ""
        """Why the last path that failed did."""

    def best(self, share_prefixes: bool) -> ForwardPath:
        model, config = self._model, self._model.config.get_text_config()
        # Under longrope a row's rotary frequencies depend on the longest row of its batch.
        if "longrope" in str(getattr(config, "rope_parameters", "")):
            self._reason = "its rotary scaling depends on the input's length"
            return self._plain(pad=False, warn=share_prefixes)
        if share_prefixes and (packed := self._packed()):
            kernels.speed_up(model)
            kernels.skip_unwanted(model)
            one_card = model.device.type == "cuda" and len({weight.device for weight in model.parameters()}) == 1
            graphs = Graphs(model.device) if one_card else None
            return self._paged(graphs, on_gpu=model.device.type != "cpu") or self._confirmed(packed)
        # Llama 4 scales queries by their place in the row, which padding on the left would change.
        by_place = getattr(config, "attn_temperature_tuning", False) and config.floor_scale <= self._length
        pad = not by_place and self._passes(partial(Padded, pad=True)) is not None
        if share_prefixes and (branched := self._passes(partial(Branched, pad=pad))):
            kernels.speed_up(model)
            return self._passes(partial(Hybrid, pad=pad), at_once=1) or self._confirmed(branched)
        return self._plain(pad=pad, warn=share_prefixes)

    def _plain(self, *, pad: bool, warn: bool) -> ForwardPath:
        if warn:
            _log.warning("The model shares no prefixes: %s", self._reason)
        return Padded(self._model, self._budget, self._length, pad=pad)

    def _passes(
        self, make: Callable[[Any, Budget, int], ForwardPath], at_once: int | None = None
    ) -> ForwardPath | None:
        try:
            if self._check.passes(path := make(self._model, self._budget, self._length), at_once):
                return path
            self._reason = "its logits differ"
        except Exception as error:  # an unknown architecture may fail in any way, and the plain path is still there
            self._reason = describe(error)
        _log.info("A path is ruled out: %s", self._reason)
        return None

    def _packed(self) -> ForwardPath | None:
        plain = self._model.config._attn_implementation

        def plugged_in(*arguments: Any) -> Packed:
            path = Packed(*arguments)
            self._model.set_attn_implementation(interface.NAME)
            return path

        if not (path := self._passes(plugged_in)):
            self._model.set_attn_implementation(plain)
        return path

    def _confirmed(self, path: ForwardPath) -> ForwardPath:
        if not self._check.passes(path):
            raise ModelError(
                f"evalq's quicker layers change this model's logits under torch {torch.__version__}. Report it as a "
                "bug, and meanwhile install the version in constraints.txt."
            )
        return path

    def _paged(self, graphs: Graphs | None, *, on_gpu: bool) -> ForwardPath | None:
        """The first way that is right, in a fixed order. Nothing is timed, so every load rounds alike."""
        for replaying in dict.fromkeys([graphs, None]):
            for fused in dict.fromkeys([on_gpu, False]):
                if path := self._passes(partial(Paged, fused=fused, graphs=replaying)):
                    return path
        return None
