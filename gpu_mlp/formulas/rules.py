"""The form of a per-weight update rule.

A rule is a formula written as a method, ``update(self, w, g, *memory)``. From a weight, its
gradient and up to three remembered values, it returns the new weight and the new memories. It may
read numbers from `self`: the solver's settings, and two that the kernels supply, `t` (this update's
number, from 1) and `loss_rose` (1 if the last full-batch step raised the loss).
"""

import ast
from functools import cache

from gpu_mlp.formulas.parsing import Formula, n_results, parse

SUPPLIED = ("t", "loss_rose")
MOST_NUMBERS = 12
MOST_MEMORIES = 3


@cache
def number_names(rule: Formula) -> tuple[str, ...]:
    """What the rule reads from `self`, in the order in which the kernels hold it."""
    read = {
        node.attr
        for node in ast.walk(parse(rule)[0])
        if isinstance(node, ast.Attribute) and ast.unparse(node.value) == "self"
    }
    names = (*SUPPLIED, *sorted(read - set(SUPPLIED)))
    if len(names) > MOST_NUMBERS or n_memories(rule) > MOST_MEMORIES:
        raise TypeError(
            f"{rule.__qualname__} may read at most {MOST_NUMBERS - len(SUPPLIED)} settings, and "
            f"remember at most {MOST_MEMORIES} values. Combine some of them."
        )
    if n_results(rule) != 1 + n_memories(rule):
        raise TypeError(
            f"{rule.__qualname__} must return {1 + n_memories(rule)} numbers: the new weight, and "
            "then each value that it remembers."
        )
    return names


def n_memories(rule: Formula) -> int:
    return rule.__code__.co_argcount - 3


def is_rule(formula: Formula) -> bool:
    return formula.__code__.co_varnames[:1] == ("self",)
