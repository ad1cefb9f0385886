"""Metrics for regression, with one number a line."""

from collections.abc import Sequence

import numpy as np

from xnmt_like.config import register
from xnmt_like.evaluation.metric import Metric
from xnmt_like.files.errors import InputError


class _NumberMetric(Metric):
    def score(self, hypotheses: Sequence[str], references: Sequence[str]) -> float:
        found, wanted = self._numbers(hypotheses, "output"), self._numbers(references, "reference")
        return float(self._compare(found, wanted)) if len(wanted) else 0.0

    def _compare(self, found: np.ndarray, wanted: np.ndarray) -> float:
        raise NotImplementedError

    def _numbers(self, lines: Sequence[str], side: str) -> np.ndarray:
        numbers = np.empty(len(lines))
        for index, line in enumerate(lines):
            try:
                numbers[index] = float(line)
            except ValueError as error:
                message = f"{self.name} needs one number a line, but {side} {index + 1} is {line[:40]!r}."
                raise InputError(f"{message} For labels, use accuracy.") from error
        return numbers


@register
class MAEEvaluator(_NumberMetric):
    """`mae`: the mean absolute error, in the unit of the references."""

    name = "mae"
    higher_is_better = False

    def _compare(self, found: np.ndarray, wanted: np.ndarray) -> float:
        return np.abs(found - wanted).mean()


@register
class RMSEEvaluator(_NumberMetric):
    """`rmse`: the root of the mean squared error, in the unit of the references."""

    name = "rmse"
    higher_is_better = False

    def _compare(self, found: np.ndarray, wanted: np.ndarray) -> float:
        return np.sqrt(np.square(found - wanted).mean())


@register
class PearsonEvaluator(_NumberMetric):
    """`pearson`: Pearson's correlation, from -100 to 100. It is 0 if either side is constant."""

    name = "pearson"

    def _compare(self, found: np.ndarray, wanted: np.ndarray) -> float:
        return 100 * np.corrcoef(found, wanted)[0, 1] if np.ptp(found) and np.ptp(wanted) else 0.0
