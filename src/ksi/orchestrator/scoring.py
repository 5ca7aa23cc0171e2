"""The public path of the generic scorer."""

from ksi.eval.score import score_from_eval_results

__all__ = ["score_from_eval_results"]
