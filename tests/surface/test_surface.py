import runpy

import pytest
from support.plugin_rig import ROOT
from surface.listing import PROMISED, surface

import ksi

pytestmark = pytest.mark.with_benchmarks


def test_nothing_promised_is_gone_and_nothing_new_is_unlisted():
    promised, present = set(PROMISED.read_text().splitlines()), set(surface())
    assert sorted(promised - present) == [], "these would break programs written for a release"
    assert sorted(present - promised) == [], "run: python tests/surface/listing.py"
    assert {f"ksi.{name}" for name in ksi.__all__} <= promised


def test_the_flag_reference_is_up_to_date():
    page = runpy.run_path(ROOT / "docs/write_flags.py")["page"]()
    assert page == (ROOT / "docs/flags.md").read_text(), "run: python docs/write_flags.py"
