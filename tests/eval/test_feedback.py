import subprocess
import sys
from pathlib import Path

import pytest

from ksi.eval.reports import feedback_from

CALC = "def add(a, b): return a + str(b)\ndef get(d): return d['price']\n"
TESTS = """\
import unittest, calc
class Test(unittest.TestCase):
    def test_m(self): calc.get({})
for n in range(36):
    setattr(Test, f"test_{'az'[n % 2]}{n}", lambda self: calc.add(1, 1))
"""


@pytest.mark.parametrize(
    ("runner", "places", "summary"),
    [
        ("pytest", ["calc.py:1", "calc.py:2"], "37 failed"),
        ("unittest", ['calc.py", line 1', 'calc.py", line 2'], "FAILED (errors=37)"),
    ],
)
def test_each_distinct_error_is_kept_with_its_place(runner, places, summary):
    Path("calc.py").write_text(CALC)
    Path("test_calc.py").write_text(TESTS)
    argv, env = [sys.executable, "-m", runner], {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = subprocess.run(argv, env=env, capture_output=True, text=True, check=False)
    feedback = feedback_from(done.stdout + done.stderr, 4000)
    assert all(text in feedback for text in ["KeyError: 'price'", *places, summary])
    assert feedback.count("'int' and 'str'") == 1 and "'str'  [36 like this]" in feedback


@pytest.mark.parametrize(
    "error",
    [
        "a.c:7:3: error: 'total' undeclared (first use in this function)",
        "error[E0308]: mismatched types\n  --> src/lib.rs:7:5",
        "thread 'a' panicked at src/lib.rs:7:9:\nassertion failed\n  left: 1\n right: 2",
        "    calc_test.go:7: got 1, want 2",
        "TypeError: x is not a function\n    at add (src/calc.js:7:3)",
        "case 7: wrong total",
    ],
)
def test_an_error_in_the_middle_of_a_long_output_is_kept(error):
    noise = "".join(f"step {n} is done\n" for n in range(2000))
    feedback = feedback_from(f"{noise}{error}\n{noise}the end", 1000)
    assert error in feedback and feedback.endswith("the end") and len(feedback) <= 1000
