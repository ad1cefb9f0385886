"""Evaluation tasks and metrics."""

# Imported here so that `eval_metrics` finds the built-in metrics by name, whichever module a program starts from.
from xnmt_like.evaluation import label_metrics, number_metrics, sentence_bleu, text_metrics

__all__ = ["label_metrics", "number_metrics", "sentence_bleu", "text_metrics"]
