"""The main job on an installed package, in an empty folder. `.ci/package` runs it."""

import subprocess
import sys
from pathlib import Path

import ksi
from support.model_server import Call, ModelServer
from support.served_loop import results, with_citing_forums

MENDED = "def mean(values): return sum(values) / len(values) if values else None"
INITIALS = 'def initials(name): return "".join(it[0].upper() + "." for it in name.split())'
LESSON = "See the evidence"


def agent(asked):
    """Solves one of the two tasks of `ksi init`."""
    return "Done." if asked.step else Call("bash", {"command": f"echo '{MENDED}' > stats.py"})


def taught_agent(asked):
    """Solves the other one too, once it is given a lesson."""
    if asked.step or LESSON not in asked.system + asked.text:
        return agent(asked)
    return Call("bash", {"command": f"echo '{MENDED}' > stats.py; echo '{INITIALS}' > names.py"})


def command(*arguments, code=0):
    program = Path(sys.executable).with_name("ksi")
    done = subprocess.run([program, *arguments], capture_output=True, text=True)
    assert done.returncode == code, done.stdout + done.stderr
    return done.stdout + done.stderr


def files_in(folder):
    found = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc")
    return {path.relative_to(folder) for path in found}


if __name__ == "__main__":
    installed, source = Path(ksi.__file__).parent, Path(__file__).parents[2] / "src/ksi"
    assert installed != source
    assert files_in(installed) == files_in(source), files_in(installed) ^ files_in(source)

    command("init")
    command("validate", "--config", "ksi.toml")
    with ModelServer(with_citing_forums(taught_agent)) as server:
        flags = ["--price", "1,1", "--output-json", "results.json"]
        command("--config", "ksi.toml", *server.flags(), *flags)
    assert [trace["native_score"] for trace in results()["traces"]] == [1, 0]
    command("report")
    command("export", "--agents-md", "AGENTS.md")
    assert LESSON in Path("AGENTS.md").read_text()
    assert "-m pip install 'mcp>=" in command("mcp", code=2)
