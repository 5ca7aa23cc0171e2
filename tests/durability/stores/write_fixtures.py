"""Freezes what a release stores: `python write_fixtures.py CHECKOUT NAME`.

CHECKOUT is a checkout of the release, and NAME the folder here that gets its stores as compressed
SQL. The fixtures of a release never change.
"""

import gzip
import shutil
import sqlite3
import sys
import zlib
from contextlib import chdir, closing, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

HERE = Path(__file__).resolve().parent
CHECKOUT, FOLDER = Path(sys.argv[1]).resolve(), HERE / sys.argv[2]
sys.path[:0] = [str(CHECKOUT / "src"), str(CHECKOUT / "tests"), str(HERE.parents[1] / "support")]

import frozen_runs as runs  # noqa: E402
from support.model_server import ModelServer  # noqa: E402

from ksi.cli import main  # noqa: E402
from ksi.errors import BudgetExhausted  # noqa: E402

# The kind of call at which each run stops, and its number among those of its kind.
STOPS = {
    "attempt": ("", 20),
    "task-forum": ("TaskPost", 2),
    "cross-task-forum": ("CrossTaskPost", 2),
    "distill": ("Distillation", 2),
    "validation": ("", 16),
    "seed": ("Choice", 2),
}


@contextmanager
def frozen(name, script=runs.script):
    with TemporaryDirectory() as folder, chdir(folder), ModelServer(script) as server:
        yield server
        with closing(sqlite3.connect(runs.STORE)) as store:
            store.execute(
                "UPDATE experiments SET settings = replace(settings, ?, '')", [f"{folder}/"]
            )
            pragmas = ("application_id", "user_version")
            lines = [
                f"PRAGMA {it} = {store.execute(f'PRAGMA {it}').fetchone()[0]};" for it in pragmas
            ]
            dump = "\n".join([*lines, *store.iterdump(), ""])
            _check_no_paths(store, dump, folder)
        FOLDER.mkdir(exist_ok=True)
        (FOLDER / f"{name}.sql.gz").write_bytes(gzip.compress(dump.encode(), mtime=0))


def _check_no_paths(store, dump, folder):
    blobs = [zlib.decompress(data).decode() for (data,) in store.execute("SELECT data FROM blobs")]
    assert not any(folder in text or str(CHECKOUT) in text for text in [dump, *blobs])


def write_all():
    for name, stop in STOPS.items():
        with frozen(name, runs.stopping_at(*stop)) as server:
            assert runs.loop(server) == 1
    with frozen("added-task") as server:
        assert runs.loop(server) == 0
        store = ["--knowledge-db-path", runs.STORE]
        assert main(["export", *store, "--bundle", "bundle.json", "--lessons", "lessons"]) == 0
        shutil.copy("bundle.json", FOLDER)
        shutil.copytree("lessons", FOLDER / "lessons", dirs_exist_ok=True)
        server.script = runs.stopping_at("", 6)
        assert runs.added_task(server, "--add-tasks") == 1
    with frozen("trial", runs.stopping_at("", 10)) as server:
        assert runs.trial(server) == 1
    with frozen("transcripts", runs.stopping_at("Distillation", 2)) as server:
        assert runs.transcripts(server) == 1
    with frozen("table", runs.stopping_at("", 4)) as server:
        assert runs.table(server) == 1
    with frozen("grading"), suppress(BudgetExhausted):
        runs.Program(stop_at=2).run()
    with frozen("application"), suppress(BudgetExhausted):
        runs.Program(stop_at=2).improve()


def write_first_release():
    for kind in ("answer-only-with-files", "bundle-without-memory"):
        with frozen(kind) as server:
            assert main([*runs.first_release_flags(server, kind), "--generations", "1"]) == 0


write_all() if (CHECKOUT / "src/ksi/application").exists() else write_first_release()
