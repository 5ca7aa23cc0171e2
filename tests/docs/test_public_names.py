"""Every name that the page of public names lists can be imported."""

import re
from importlib import import_module

import pytest
from support.plugin_rig import ROOT

ROWS = re.findall(r"^\| `(ksi[\w.]*)` \| (.*) \|$", (ROOT / "docs/public_api.md").read_text(), re.M)


def test_the_table_was_found():
    assert len(ROWS) > 20


@pytest.mark.parametrize(
    ("module", "names"),
    [
        pytest.param(
            *row, id=row[0], marks=[pytest.mark.with_benchmarks] * ("benchmarks" in row[0])
        )
        for row in ROWS
    ],
)
def test_a_module_has_its_public_names(module, names):
    loaded = import_module(module)
    assert [name for name in re.findall(r"`(\w+)`", names) if not hasattr(loaded, name)] == []
