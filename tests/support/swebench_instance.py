"""A tiny SWE-bench Pro instance: `double` is wrong, and its image holds the fix in many places."""

import json
import subprocess
from pathlib import Path

from support.sandboxes import TEST_IMAGE

ID = "instance_acme__calc-feedfacefeedfacefeedfacefeedfacefeedface-vnan"
OWNER = "localhost/ksi-test-swebench"
IMAGE = f"{OWNER}/sweap-images:acme.calc-acme__calc-{'feedface' * 5}"
FIX = """\
diff --git a/calc.py b/calc.py
--- a/calc.py
+++ b/calc.py
@@ -1 +1 @@
-def double(n): return n * n
+def double(n): return n + n  # FUTURE
"""
ROW = {
    "instance_id": ID,
    "repo": "acme/calc",
    "base_commit": "abc1234",
    "problem_statement": 'Doubling 3 gives 9; it "should" give 6.\nÜberall, {{ always }}.',
    "requirements": "Keep the name.",
    "interface": "None.",
    "patch": FIX,
    "fail_to_pass": '["secret_three"]',
    "pass_to_pass": "['secret_two ']",
    "selected_test_files_to_run": '["checks.py", "more.py"]',
    "before_repo_set_cmd": "git reset --hard\ngit clean -fd\ngit checkout future -- checks.py",
}

_HISTORY = r"""
set -e
git config --global user.name Test; git config --global user.email test@example.org
git config --global protocol.file.allow always
commit() { git add -A; git commit -qm "$1"; }

git init -q /tmp/inner; cd /tmp/inner
echo old >inner.txt; commit 'inner past'
echo FUTURE inner >inner.txt; commit 'FUTURE inner'

git init -q /app; cd /app
echo 'def double(n): return n * n' >calc.py
echo '# no checks yet' >checks.py
echo 'built/' >.gitignore
printf 'one\r\ntwo\r\n' >'dos file.txt'
echo old >old.txt; commit 'the beginning'
git submodule -q add /tmp/inner vendor/inner; git -C vendor/inner checkout -q HEAD~
commit 'the base'; git rev-parse HEAD >/base

echo 'def double(n): return n + n  # FUTURE' >calc.py
cat >checks.py <<'CHECKS'
from calc import double
print("secret_three:" + str(double(3) == 6))
print("secret_two :" + str(double(2) == 4))
print("FUTURE unlisted:False")
CHECKS
commit 'FUTURE fix'; git tag -am FUTURE future; git gc -q
echo FUTURE stashed >old.txt; git stash -q
echo FUTURE loose | git hash-object -w --stdin
git checkout -q $(cat /base)
rm -rf /tmp/inner
mkdir built; echo library >built/library.txt; echo lock >left-by-build.txt; echo new >old.txt
"""
RUN_SCRIPT = '[ "$1 $SUITE" = "checks.py,more.py full suite" ] && python -B checks.py\n'
PARSER = """\
import json, sys
lines = [line.split(":") for line in open(sys.argv[1]).read().splitlines()]
tests = [{"name": n, "status": "PASSED" if ok == "True" else "FAILED"} for n, ok in lines]
json.dump({"tests": tests}, open(sys.argv[3], "w"))
"""


def build_image(folder):
    """Build the instance's image, and return its base commit."""
    (folder / "history.sh").write_text(_HISTORY)
    (folder / "Dockerfile").write_text(
        f"FROM {TEST_IMAGE}\nCOPY history.sh /\nRUN sh /history.sh && rm /history.sh\n"
        'ENTRYPOINT ["/bin/bash"]\n'
    )
    subprocess.run(["podman", "build", "--network=none", "-t", IMAGE, folder], check=True)
    read_base = ["podman", "run", "--rm", "--network=none", IMAGE, "-c", "cat /base"]
    return subprocess.check_output(read_base, text=True).strip()


def write_rows(*rows, path="rows.jsonl"):
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def write_harness(run_script=RUN_SCRIPT, parser=PARSER, instance_id=ID):
    """A folder laid out as the official repository is."""
    base = "FROM none\nENV LANG en_US.UTF-8\n"
    for name, text in {
        f"run_scripts/{instance_id}/run_script.sh": run_script,
        f"run_scripts/{instance_id}/parser.py": parser,
        f"dockerfiles/base_dockerfile/{instance_id}/Dockerfile": base,
        f"dockerfiles/instance_dockerfile/{instance_id}/Dockerfile": 'ENV SUITE="full suite"\n',
    }.items():
        Path("harness", name).parent.mkdir(parents=True, exist_ok=True)
        Path("harness", name).write_text(text)
    return "harness"
