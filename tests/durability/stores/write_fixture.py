"""Writes `format-N.sql` for the present format: `python tests/durability/stores/write_fixture.py`.

Run it when a format is new. The fixture of a released format never changes.
"""

import sqlite3
import sys
from contextlib import chdir, closing
from pathlib import Path
from tempfile import TemporaryDirectory

HERE = Path(__file__).resolve().parent
sys.path.append(str(HERE.parents[1]))

from support import long_run  # noqa: E402
from support.model_server import ModelServer  # noqa: E402

from ksi.cli import main  # noqa: E402
from ksi.memory.database import APPLICATION_ID, FORMAT_VERSION  # noqa: E402

with TemporaryDirectory() as folder, chdir(folder), ModelServer(long_run.script) as server:
    flags = [*long_run.short_flags(server), "--price", "1,2"]
    assert main([*flags, "--generations", "2"]) == 0
    assert main(["regrade"]) == 0
    one_more_call = str(server.total_billed.total + 1)
    assert main(["--resume", "--generations", "3", "--max-tokens", one_more_call]) == 3
    with closing(sqlite3.connect(long_run.store_in())) as connection:
        lines = [
            f"PRAGMA application_id = {APPLICATION_ID};",
            f"PRAGMA user_version = {FORMAT_VERSION};",
            *connection.iterdump(),
        ]
    dump = "\n".join(lines).replace(f"{Path.cwd()}/", "")
(HERE / f"format-{FORMAT_VERSION}.sql").write_text(dump + "\n")
