import pytest

from ksi.eval.reports import read_report

RULE = "-" * 70


@pytest.mark.parametrize(
    ("output", "counts"),
    [
        ("=== 1 failed, 2 passed, 1 skipped, 1 xfailed, 3 warnings in 0.12s ===", (2, 1, 2)),
        ("\x1b[32m3 passed\x1b[0m in 61.02s (0:01:01)", (3, 0, 0)),
        ("no tests ran in 0.01s", (0, 0, 0)),
        ("..sF      [100%]", (2, 1, 1)),
        (f"s.\n{RULE}\nRan 1 test in 0.000s\n\nOK (skipped=1)", (1, 0, 1)),
        (f"a (m.T.a) ... ok\n{RULE}\nRan 1 test in 0.000s\n\nOK (skipped=1)", (1, 0, 1)),
        (f"s\n{RULE}\nRan 1 test in 0.000s\n\nOK (skipped=1)", (0, 0, 1)),
        ("Ran 5 tests in 1.0s\n\nFAILED (failures=1, errors=1, expected failures=1)", (2, 2, 1)),
        ("test result: ok. 2 passed; 0 failed; 1 ignored; 0 measured\n" * 2, (4, 0, 2)),
        ("Tests:       1 failed, 1 skipped, 2 passed, 4 total", (2, 1, 1)),
        ("      Tests  1 failed | 2 passed (3)", (2, 1, 0)),
        ("  2 passing (5ms)\n  1 pending\n  1 failing", (2, 1, 1)),
        ("# tests 4\n# pass 2\n# fail 1\n# cancelled 0\n# skipped 1\n# todo 0", (2, 1, 1)),
        ("[ERROR] Tests run: 4, Failures: 1, Errors: 0, Skipped: 1", (2, 1, 1)),
        ("OK (3 tests, 5 assertions)", (3, 0, 0)),
        ("Tests: 4, Assertions: 3, Failures: 1, Skipped: 1.", (2, 1, 1)),
        ("4 examples, 1 failure, 1 pending", (2, 1, 1)),
        ("--- PASS: TestA (0.00s)\n--- SKIP: TestB (0.00s)\nPASS", (1, 0, 1)),
    ],
)
def test_each_runners_counts(output, counts):
    report = read_report(output)
    assert (report.passed, report.failed, report.skipped) == counts


def test_other_output_is_no_report():
    assert read_report("3 apples passed the test\nOK\ndownloading [100%]") is None
