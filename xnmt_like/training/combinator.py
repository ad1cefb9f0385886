"""`dev_combinator`: arithmetic over the dev scores. It is parsed and interpreted here, never run as Python."""

import ast
import math
import operator
import re
from collections.abc import Callable, Sequence
from typing import Any

from xnmt_like.files.errors import OptionError

_LONGEST = 500  # characters, which also bounds the nesting
_OPERATORS: dict[type, Callable[..., float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: math.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_FORM = "It takes numbers, the dev scores x[0], x[1], ..., + - * / ** and brackets, as in 'x[0] - 2 * x[1]'."

_Term = Callable[[Sequence[float]], float]


class Combinator:
    def __init__(self, text: str) -> None:
        self._text, self._needed = text, 0
        if len(text) > _LONGEST:
            raise _mistake(f"is over the limit of {_LONGEST} characters.")
        try:
            self._term = self._compile(ast.parse(text.strip(), mode="eval").body)
        except (SyntaxError, RecursionError, MemoryError, OverflowError) as error:
            raise _mistake(f"cannot be read as arithmetic. {_FORM}") from error

    def require(self, scores: int) -> None:
        if scores < self._needed:
            raise _mistake(f"{self._text!r} needs {self._needed} dev scores, but the dev tasks give {scores}.")

    def __call__(self, scores: Sequence[float]) -> float:
        """What has no value, such as a division by zero, is NaN, and so never the best."""
        self.require(len(scores))
        try:
            return self._term(scores)
        except (ArithmeticError, ValueError):
            return math.nan

    def _compile(self, node: Any) -> _Term:
        if isinstance(node, ast.Constant) and isinstance(node.value, int | float) and not isinstance(node.value, bool):
            number = float(node.value)
            return lambda scores: number
        if isinstance(node, ast.BinOp | ast.UnaryOp) and (apply := _OPERATORS.get(type(node.op))):
            operands = [node.left, node.right] if isinstance(node, ast.BinOp) else [node.operand]
            terms = list(map(self._compile, operands))
            return lambda scores: apply(*(term(scores) for term in terms))
        if found := re.fullmatch(r"x\[(-?[0-9]+)\]", ast.unparse(node)):
            index = int(found[1])
            self._needed = max(self._needed, -index if index < 0 else index + 1)
            return lambda scores: scores[index]
        raise _mistake(f"cannot have {ast.unparse(node)!r}. {_FORM}")


def _mistake(problem: str) -> OptionError:
    return OptionError("dev_combinator", f"dev_combinator {problem}")
