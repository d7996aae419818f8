"""Makes a task file into a text benchmark."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial, reduce
from pathlib import Path

from evalq.errors import InputError
from evalq.tasks.data.sources import Sources
from evalq.tasks.files.carried import carried
from evalq.tasks.files.inheritance import VARIANTS, Fields, extended, merged
from evalq.tasks.files.sections import checked
from evalq.tasks.files.spec import SHAPE_METRICS, MatchRule, Split, TaskSpec, is_template
from evalq.tasks.judging.prompts import REVISION as JUDGE_PROMPTS
from evalq.tasks.judging.spec import Judging
from evalq.tasks.packing import digest, set_fields
from evalq.tasks.prompting.decoding import THINKING_TOKENS, Decoding
from evalq.tasks.protocols import LM_EVAL_SHARES
from evalq.tasks.scorers import answers
from evalq.tasks.scorers.custom import CustomScorer
from evalq.tasks.scorers.matching import Match
from evalq.tasks.text.benchmark import Style, TextBenchmark
from evalq.tasks.text.definition import GENERATING, Shape, TextDefinition
from evalq.tasks.text.draws import Drawing, Examples

_ON_REQUEST = (*LM_EVAL_SHARES, "chrf", "ter", "acc_uncond", "gold_probability", "macro_f1", "f1a")
_ONLY_SHOWN = {"name", "about", "topic", "note", "k", "shard_size", "higher_is_better", "private"}


@dataclass(frozen=True)
class TaskFile:
    path: Path
    label: str
    """What messages call it."""
    trusted: bool = False
    """It comes with evalq."""

    def benchmark(self, name: str, fields: Fields, built_in: Mapping[str, Fields]) -> TextBenchmark:
        fixed_limit = "max_tokens" in fields and not self.trusted
        fields = extended(fields, built_in)
        spec = checked(TaskSpec, fields, self.label)

        def variant(*names: str) -> TaskSpec:
            changes, where = list(filter(None, map(fields.get, names))), f'{self.label}, under "{names[-1]}"'
            return checked(TaskSpec, reduce(merged, changes, fields), where) if changes else spec

        in_chat = (variant("chat"), variant("few_shot", "chat")) if spec.chat else ()

        benchmark = TextBenchmark(
            spec.name or name,
            spec.about,
            tuple(sorted(set(spec.k))),
            style := self._style(spec, fixed_limit),
            few_shot=self._style(variant("few_shot"), fixed_limit) if spec.few_shot else style,
            chat=tuple(self._style(each, fixed_limit) for each in in_chat),
            lm_eval=self._style(variant("harness"), fixed_limit, harness=True),
            note=spec.note,
            shard_size=spec.shard_size or (256 if spec.shape in (Shape.CHOICE, Shape.COMPLETION) else 64),
            topic=spec.topic,
            size=f"{rows:,} rows" if (rows := spec.data.test.rows) else "",
            higher_is_better=spec.higher_is_better,
            private=spec.private,
            is_conversation=bool(spec.messages),
            files=None if self.trusted else partial(carried, self.path, spec.scorer, with_data=not spec.private),
        )
        if any("data" in (fields.get(each) or ()) for each in VARIANTS):  # no one reading then has all of its data
            return benchmark
        definitions = [
            set_fields(each.definition) for each in (style, benchmark.few_shot, *benchmark.chat, benchmark.lm_eval)
        ]
        written = {name: value for name, value in fields.items() if name not in _ONLY_SHOWN}
        return replace(benchmark, recipe=digest([repr(written), definitions]))

    def _style(self, spec: TaskSpec, fixed_limit: bool, *, harness: bool = False) -> Style:
        """Without `fixed_limit`, `max_tokens` was meant for an answer alone, and thinking raises it."""
        test = _Reader(self, spec, "test", spec.data.test)
        pool = _Reader(self, spec, "demonstrations", spec.data.demonstrations) if spec.data.demonstrations else test
        rule = spec.demonstrations
        spare = rule.spare_draw or (pool is test and not rule.self_draw)
        drawing = Drawing(rule.draw == "first", rule.same_part, spare, bool(spec.choices))
        limit = spec.max_tokens if fixed_limit or spec.max_tokens > THINKING_TOKENS else None
        decoding = Decoding(
            None if is_template(spec.system or "") else spec.system,
            spec.thinking,
            limit,
            spec.temperature,
            spec.top_p,
            spec.samples,
        )
        return Style(self._definition(spec, harness), test, pool, drawing, decoding, tuple(spec.metrics or ()))

    def _definition(self, spec: TaskSpec, harness: bool) -> TextDefinition:
        metrics, shape = (
            spec.metrics or ([""] if spec.scorer and not spec.judge else spec.known_metrics[:1]),
            spec.shape,
        )
        usual = {} if spec.extract or spec.judge or spec.takes_last_turn else {"accuracy_normalized": "squad"}
        rules = dict([*usual.items(), *spec.normalize.items()]) if spec.shape is Shape.GENERATION else {}
        judge = (
            Judging(spec.judge.form, JUDGE_PROMPTS, spec.judge.max_tokens, spec.judge.abstain) if spec.judge else None
        )
        requested = set(metrics) & set(SHAPE_METRICS[spec.shape]) - {name for name in rules if rules[name]}
        return TextDefinition(
            shape,
            metrics[0],
            header="" if is_template(spec.header) else spec.header,
            separator=spec.separator,
            gap=spec.gap,
            stops=tuple(spec.stops),
            # It matters only to generation. For other shapes this is the value that stored job keys hold.
            skip_blank=not (harness and (shape in GENERATING or spec.harness is None)),
            max_tokens=spec.max_tokens,
            match=_match(spec.match),
            flexible_match=_match(spec.flexible_match),
            rules=tuple((name, rule) for name, rule in rules.items() if rule),
            language=spec.language,
            lm_eval_metrics=tuple(name for name in _ON_REQUEST if name in requested),
            scorer=self._scorer(spec),
            unconditional=spec.unconditional,
            pairs=spec.pairs,
            chat=bool(spec.messages or spec.tools or is_template(spec.system or "")),
            extract=spec.extract,
            extract_revision=answers.REVISION if spec.extract else 0,
            judge=judge,
            full_last_window=harness and shape is Shape.PERPLEXITY,
        )

    def _scorer(self, spec: TaskSpec) -> CustomScorer | None:
        built_in = spec.known_metrics if spec.answer or spec.answer_index or spec.judge or spec.calls else ()
        expected = [name for name in spec.metrics or () if name not in built_in]
        try:
            return CustomScorer.read(self.path.parent, spec.scorer, expected, spec.env) if spec.scorer else None
        except InputError as error:
            raise InputError(f'{self.label}, field "scorer": {error}') from None


def _match(rule: MatchRule | None) -> Match | None:
    if rule is None:
        return None
    return Match(rule.pattern, rule.take, tuple(rule.ignore or ()), rule.ignore_case, rule.ignore_punctuation)


@dataclass(frozen=True, eq=False)
class _Reader:
    """Reads one split of a task."""

    file: TaskFile
    spec: TaskSpec
    field: str
    split: Split

    def __call__(self, sources: Sources, limit: int | None = None) -> Examples:
        from evalq.tasks.files.examples import examples_of  # brings in Jinja, which a list of tasks does not need
        from evalq.tasks.files.splits import read_split

        sources = replace(sources, encoding=self.spec.encoding or sources.encoding)
        try:
            rows = read_split(sources, self.file.path.parent, self.spec.data, self.split)
        except InputError as error:
            raise InputError(f'{self.file.label}, field "data.{self.field}": {error}') from None
        return examples_of(self.spec, rows, self.file.label, trusted=self.file.trusted, limit=limit)
