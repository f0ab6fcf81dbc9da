"""Categories and gaps in C: the twin of `Encoding`, on the same numbers."""

import numpy as np

from gpu_mlp.io.c.syntax import C_TYPES, function, loop, table
from gpu_mlp.io.chain import narrowed
from gpu_mlp.model.encoding import Categories, Encoding

SLOT = """\
/* A category's index; or after the last of those, one slot for a gap and one for the unseen. */
static size_t {prefix}_slot({real} index, size_t n_labels)
{{
    if (isnan(index)) return n_labels;
    return index >= 0 && index < ({real})n_labels ? (size_t)index : n_labels + 1;
}}"""


class Encoder:
    """The function <prefix>_encode, from the array x to its features, and the `tables` it reads."""

    def __init__(self, encoding: Encoding, prefix: str, dtype: np.dtype) -> None:
        self.encoding, self.prefix, self.real = encoding, prefix, C_TYPES[dtype.name]
        tables = {"fills": narrowed(encoding.fills, dtype), "marked": _indices(encoding.marked)}
        if encoding.categories:
            tables["measured"] = _indices(encoding.measured[: encoding.n_columns])
        for each, places in encoding.placed():
            tables[f"places{each.column}"] = _indices(places)
            tables[f"effects{each.column}"] = narrowed(each.effects, dtype)
            if len(each.indicated):
                tables[f"indicated{each.column}"] = _indices(each.indicated)
                tables[f"shares{each.column}"] = narrowed(each.shares, dtype)
                tables[f"known{each.column}"] = _indices(each.counts > 0)
        self.tables = {name: values for name, values in tables.items() if values.size}

    @property
    def is_measured(self) -> str:
        """A condition: that x[i] is a number, by which there are derivatives."""
        return f"{self.prefix}_measured[i] && " * bool(self.encoding.categories) + "!isnan(x[i])"

    def definitions(self) -> list[str]:
        encoding, prefix, real = self.encoding, self.prefix, self.real
        n_columns, n_marked = encoding.n_columns, len(encoding.marked)
        statements = [loop(n_columns, f"f[i] = isnan(x[i]) ? {prefix}_fills[i] : x[i];")]
        if n_marked:
            marking = f"f[{n_columns} + i] = ({real})(isnan(x[{prefix}_marked[i]]) != 0);"
            statements.append(loop(n_marked, marking))
        for each in encoding.categories:
            statements += self._features(each)
        return [
            *([SLOT.format(prefix=prefix, real=real)] if encoding.categories else []),
            function(f"static void {prefix}_encode(const {real} *x, {real} *f)", statements),
        ]

    def refusing_rare_cells(self) -> list[str]:
        """Statements that return 1 for a rare category or gap, or else point x at its features."""
        encoding, least = self.encoding, self.encoding.least_count
        rare_gaps = (encoding.gap_counts < least) & encoding.measured[: encoding.n_columns]
        statements = [
            f"static {table('rare_gaps', _indices(rare_gaps))}",
            loop(encoding.n_columns, "if (isnan(x[i]) && rare_gaps[i]) return 1;"),
        ]
        for each in encoding.categories:
            statements += [
                f"static {table(f'rare{each.column}', _indices(each.counts < least))}",
                f"if (rare{each.column}[{self._slot(each)}]) return 1;",
            ]
        declaration = f"{self.real} features[{encoding.n_features}];"
        return [*statements, declaration, f"{self.prefix}_encode(x, features);", "x = features;\n"]

    def _features(self, categories: Categories) -> list[str]:
        n_effects, slot = categories.n_effects, f"slot{categories.column}"
        places, effects, indicated, shares, known = (
            f"{self.prefix}_{name}{categories.column}"
            for name in ("places", "effects", "indicated", "shares", "known")
        )
        statements = [f"\nconst size_t {slot} = {self._slot(categories)};"]
        if n_effects:
            effect = f"{effects}[{slot} * {n_effects} + i]"
            statements.append(loop(n_effects, f"f[{places}[i]] = {effect};"))
        if count := len(categories.indicated):
            indicator = f"{known}[{slot}] ? ({self.real})({slot} == {indicated}[i]) : {shares}[i]"
            statements.append(loop(count, f"f[{places}[{n_effects} + i]] = {indicator};"))
        return statements

    def _slot(self, categories: Categories) -> str:
        return f"{self.prefix}_slot(x[{categories.column}], {len(categories.labels)})"


def _indices(values: np.ndarray) -> np.ndarray:
    """In the least unsigned type that holds them."""
    return values.astype(np.min_scalar_type(int(values.max(initial=0))))
