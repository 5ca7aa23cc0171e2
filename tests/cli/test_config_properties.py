"""Seeded property tests of `--config`: a key does what its flag does, or is refused by name."""

import json
from argparse import Namespace
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from ksi.cli.commands import parser_of
from ksi.cli.parser import ConfigFile
from ksi.errors import InputError

SETTINGS = st.fixed_dictionaries(
    {},
    optional={
        "generations": st.integers(1, 999),
        "max-cost-usd": st.floats(0.01, 1e6),
        "experiment-name": st.text("ab #=\"'\\\u00e9", min_size=1, max_size=6),
        "executor": st.sampled_from(["threads", "ray"]),
    },
)
SPELLINGS = st.sampled_from([str, str.upper, lambda key: key.replace("-", "_"), "--{}".format])
KEYS = st.sampled_from(["generations", "no_memory", "tasks_path", "executor", "price", "a.b", '""'])
VALUES = st.sampled_from(
    [
        *("0", "-1", "nan", "true", '""', '"yes"', "[]", "[[1], {a = 1}]", "{}", "07:32:00"),
        *('"open', '"\\u0000"', "[" * 2000),
    ]
)


@pytest.fixture(scope="module")
def parser():
    return parser_of("run")


def read(text, parser):
    Path("ksi.toml").write_text(text, encoding="utf-8")
    args, file = Namespace(), ConfigFile("ksi.toml")
    file.require_known(parser.flags)
    file.fill_in(args, parser, skipped=())
    return vars(args)


@given(SETTINGS, SPELLINGS)
def test_a_key_in_any_spelling_means_what_its_flag_means(parser, settings, spell):
    text = "\n".join(f"{spell(key)} = {json.dumps(value)}" for key, value in settings.items())
    by_flag = vars(parser.parse_args([f"--{key}={value}" for key, value in settings.items()]))
    by_file = read(text, parser)
    assert len(by_file) == len(settings)
    assert by_file.items() <= by_flag.items()


@given(st.dictionaries(KEYS, VALUES, max_size=2))
@example({"generations": "9" * 5000})
@example({"tasks_path": '"~no-such-user/tasks.jsonl"'})
def test_any_file_is_taken_or_is_refused_by_name(parser, table):
    try:
        taken = read("\n".join(f"{key} = {value}" for key, value in table.items()), parser)
    except InputError as error:
        assert str(error).startswith("ksi.toml")
    else:
        assert taken.keys() <= table.keys()
