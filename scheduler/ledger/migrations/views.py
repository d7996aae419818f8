"""The SQL views `scores`, `all_scores` and `part_scores`. They are made anew at the end of every upgrade.

Users' dashboards read them, so a change may add columns at their end and must leave the others as they are.
`scores` holds the results that `results.records.choose` picks for a report on all models.
"""

from dataclasses import dataclass

import sqlalchemy as sa

_NAMES = ("scores", "all_scores", "part_scores")
_CONDITIONS = {
    "protocol": "text", "seed": "bigint", "limit": "bigint", "max_length": "bigint", "terminator": "text",
    "chat_template": "boolean", "system": "text", "thinking": "boolean", "max_tokens": "bigint",
    "temperature": "double precision", "top_p": "double precision", "samples": "bigint",
}  # fmt: skip
_LATER_CONDITIONS = {
    "top_k": "bigint", "presence_penalty": "double precision", "reasoning_effort": "text", "sampling": "text",
    "judge": "text",
}  # fmt: skip
_ESTIMATE = ("value", "stderr", "low", "high")


def drop(db: sa.Connection) -> None:
    """PostgreSQL replaces a view in place, which keeps users' grants and their own views on it."""
    for name in _NAMES if db.dialect.name == "sqlite" else ():
        db.exec_driver_sql(f"DROP VIEW IF EXISTS {name}")


def create(db: sa.Connection) -> None:
    sql = _Dialect(db.dialect.name == "sqlite")
    results, scores = f"({_results(sql)}) AS r", sql.each("r.summary", "scores")
    whole = _select(_columns(sql), f"{results} LEFT JOIN {scores} ON true")
    parts = _select(_part_columns(sql), f"{results} JOIN {sql.each('r.summary', 'parts')} ON true")
    queries = f"{whole} WHERE r.chosen", f"{whole} WHERE r.copy = 1", f"{parts} WHERE r.chosen"
    for name, query in zip(_NAMES, queries, strict=True):
        statement = f"CREATE {'' if sql.sqlite else 'OR REPLACE '}VIEW {name} AS {query}"
        db.execute(sa.text(statement.replace(":", r"\:")))


@dataclass(frozen=True)
class _Dialect:
    """The expressions that read JSON, on SQLite or on PostgreSQL."""

    sqlite: bool

    def field(self, document: str, path: str, kind: str = "text") -> str:
        if self.sqlite:
            return f"json_extract({document}, '$.{path}')"
        return f"CAST({document} #>> '{{{path.replace('.', ',')}}}' AS {kind})"

    def document(self, column: str) -> str:
        """PostgreSQL can read no field of a document that holds a NUL anywhere."""
        cleaned = rf"regexp_replace(CAST({column} AS text), '\\u0000', '\\ufffd', 'g')"
        return column if self.sqlite else f"CAST({cleaned} AS jsonb)"

    def notes(self, document: str) -> str:
        if self.sqlite:
            return f"(SELECT group_concat(value, '; ') FROM json_each({document}, '$.notes'))"
        return f"(SELECT string_agg(note, '; ') FROM jsonb_array_elements_text({document} -> 'notes') AS note)"

    def each(self, document: str, name: str) -> str:
        """The entries of a mapping, as the table `s`."""
        if self.sqlite:
            return f"json_each({document}, '$.{name}') AS s"
        return f"LATERAL jsonb_each({document} -> '{name}') AS s"


def _select(columns: dict[str, str], source: str) -> str:
    listed = ", ".join(f'{value} AS "{name}"' for name, value in columns.items())
    return f"SELECT {listed} FROM {source}"


def _results(sql: _Dialect) -> str:
    """Every finished run, with whether it is `chosen` for its cell, and which `copy` of its job it is."""
    cell, latest = "model, fingerprint, benchmark, k", "submitted DESC, id DESC"
    listed = f"""
        SELECT runs.id, {cell}, job, source, submitted, finished, settings, runs."rows" AS data_rows,
            jobs.summary IS NOT NULL AS has_result,
            {sql.document("runs.run")} AS run, {sql.document("jobs.summary")} AS summary,
            max(submitted) OVER (PARTITION BY model, fingerprint) AS weights_submitted,
            max(submitted) OVER (PARTITION BY model) AS model_submitted
        FROM runs JOIN jobs ON jobs.key = runs.job WHERE NOT hidden"""
    version = f"coalesce({sql.field('run', 'version')}, '')"
    draw = f"{sql.field('run', 'conditions.protocol')} || '/' || {sql.field('run', 'conditions.seed')}"
    versioned = f"""
        SELECT *, CASE WHEN {version} <> '' AND first_value({version}) OVER last_asked <> ''
            THEN {version} = first_value({version}) OVER last_asked
            ELSE data_rows = first_value(data_rows) OVER last_asked OR {draw} <> first_value({draw}) OVER last_asked
        END AS is_last_version
        FROM ({listed}) AS listed WHERE has_result WINDOW last_asked AS (PARTITION BY {cell} ORDER BY {latest})"""
    current = f"""
        SELECT *, is_last_version AND 1 = row_number() OVER (
            PARTITION BY {cell}, is_last_version, settings ORDER BY {latest}
        ) AS is_current FROM ({versioned}) AS versioned"""
    return f"""
        SELECT *, weights_submitted = model_submitted AND 1 = row_number() OVER (
            PARTITION BY {cell} ORDER BY is_current DESC, {sql.field("summary", "n", "bigint")} DESC, {latest}
        ) AS chosen, row_number() OVER (PARTITION BY model, job ORDER BY {latest}) AS copy
        FROM ({current}) AS marked"""


def _columns(sql: _Dialect) -> dict[str, str]:
    field, notes, run, summary = sql.field, sql.notes, "r.run", "r.summary"
    metric = f"coalesce(s.key, {field(summary, 'metric')})"
    return {
        "model": "r.model",
        "benchmark": "r.benchmark",
        "k": "r.k",
        "metric": metric,
        "subset": "CAST('' AS text)",
        "headline": f"{metric} = {field(summary, 'metric')}",
        **{name: field("s.value", name, "double precision") for name in _ESTIMATE},
        "n": field(summary, "n", "bigint"),
        "partial": field(run, "partial", "boolean"),
        **{name: field(run, f"conditions.{name}", kind) for name, kind in _CONDITIONS.items()},
        "dtype": field(run, "dtype"),
        "device": field(summary, "environment.device"),
        "series": field(run, "series"),
        "step": field(run, "step", "bigint"),
        "key": "r.job",
        "notes": f"coalesce({notes(run)} || '; ' || {notes(summary)}, {notes(run)}, {notes(summary)}, '')",
        "fingerprint": "r.fingerprint",
        "source": "r.source",
        "tags": field(run, "tags", "jsonb"),
        "date": "datetime(r.finished, 'unixepoch')" if sql.sqlite else "to_timestamp(floor(r.finished))",
        "data_hash": field(run, "data"),
        "imported": f"coalesce({field(run, 'imported')}, '')",
        "part": "CAST('' AS text)",
        **{name: field(run, f"conditions.{name}", kind) for name, kind in _LATER_CONDITIONS.items()},
    }


def _part_columns(sql: _Dialect) -> dict[str, str]:
    """The same columns, for the headline score of each part."""
    return _columns(sql) | {
        "metric": sql.field("r.summary", "metric"),
        "headline": "false",
        **{name: sql.field("s.value", f"score.{name}", "double precision") for name in _ESTIMATE},
        "n": sql.field("s.value", "n", "bigint"),
        "part": "s.key",
    }
