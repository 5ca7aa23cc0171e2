"""Run this in CI, to check the folder that improve.py saved after each edit or change of model."""

from desk import TEST, answer, grade

import ksi


def test_the_lessons_do_no_harm():
    result = ksi.evaluate(answer, grade, TEST, input="text", lessons="lessons")

    assert not result.does_harm, str(result)
    # A harmful lesson can hide behind the gain of the others, so each step is checked too.
    for step in ("route", "decide", "draft"):
        assert result.metrics[step].high >= 0, str(result)
