"""What differs between the languages: toolchains, commands and the form of test reports.

The scripts run in the exercise's folder, and may write to the one above it. `$POLYGLOT_LIBRARIES`
holds what install.sh fetched, and `$PREBUILT` what `prebuild` made, if it has run.
"""

import re
import shutil
import subprocess
from dataclasses import dataclass, field
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from ksi.errors import SandboxUnavailable
from ksi.sandbox import host


@dataclass(frozen=True)
class Language:
    command: str
    """The official test command."""
    version: str
    """A script that tells toolchains apart, and fails if there is none."""
    install: str
    """The command that installs the toolchain."""
    passed: str
    failed: str
    """Each match counts as the number in its group, or as one test if there is no group."""
    noise: str = r"(?!)"
    """Matches the lines of output that tell nothing about a failure."""
    skip_marker: tuple[str, str] | None = None
    """What the official harness replaces in test files, to turn skipped tests on."""
    library: str | None = None
    """The folder that install.sh fills for this language."""
    setup: str = ""
    """Makes the toolchain work offline."""
    needs: str = ""
    """Fails if a dependency of the exercise is missing. It must not depend on the solution."""
    preamble: str = ""
    """Runs in the shell of the test command."""
    prebuild: str = ""
    """Compiles what all exercises share into `$OUT`."""
    prebuild_inputs: tuple[str, ...] = ()
    env: dict[str, str] = field(default_factory=dict)

    def count(self, output: str) -> tuple[int, int]:
        """How many tests passed and failed, over all suites."""
        return _total(self.passed, output), _total(self.failed, output)


def _total(pattern: str, output: str) -> int:
    matches = re.finditer(pattern, output, re.MULTILINE)
    return sum(int(match[match.lastindex]) if match.lastindex else 1 for match in matches)


_CONDA = "conda install -c conda-forge"

_CPP = Language(
    command=(
        'mkdir -p build && cd build && cmake -DEXERCISM_RUN_ALL_TESTS=1 -G "Unix Makefiles" .. '
        "&& make"
    ),
    version="cmake --version && make --version && c++ --version && c++ -dumpmachine",
    install="sudo apt install g++ make cmake libboost-date-time-dev",
    passed=r"^All tests passed \(.* in (\d+) test cases?\)|^test cases:.*?(\d+) passed",
    failed=r"^test cases:.*?(\d+) failed",
    noise=r"-- |\[ *\d+%\] |g?make(\[\d+\])?: |[-.~=]{20,}$",
    needs="if grep -qs Boost CMakeLists.txt; then cmake -S . -B ../probe >/dev/null; fi",
    # Catch's main() takes most of a build's time, and no solution can change it.
    prebuild="""
        main=test/tests-main.cpp
        if [ -f $main ] && ! grep -qvE '^$|CATCH_CONFIG_MAIN|catch.hpp' $main; then
            c++ -std=c++17 -c $main -o "$OUT/main.o"
        fi
    """,
    prebuild_inputs=("test/tests-main.cpp", "test/catch.hpp"),
    preamble="""
        if [ -f "$PREBUILT/main.o" ]; then
            echo 'for word; do [ "$last" != -o ] || object=$word; last=$word; done
                case $last in */test/tests-main.cpp) exec cp "$PREBUILT/main.o" "$object"; esac
                exec "$@"' >../compile.sh
            export CMAKE_CXX_COMPILER_LAUNCHER="sh;$PWD/../compile.sh"
        fi
    """,
)

_GO = Language(
    command="go test ./...",
    version="go version",
    install=f"{_CONDA} go-nocgo=1.21",
    passed=r"^\s*--- PASS: ",
    failed=r"^\s*--- FAIL: ",
    noise=r"=== |\s*--- PASS: ",
    setup="""
        cache=$(go env GOCACHE)
        if [ -d "$PREBUILT" ]; then mkdir -p "$cache" && cp -R "$PREBUILT/." "$cache"; fi
    """,
    # One exercise has no tests, since its solution is a test suite. Its fourth variant is sound.
    preamble="""
        export GOFLAGS=-v
        if grep -qs COUNTER_IMPL maker.go; then
            mv counter.go counter_test.go; export COUNTER_IMPL=4
        fi
    """,
    prebuild="""
        mkdir ../warm && cd ../warm && go mod init warm && echo 'package warm' >warm_test.go
        for name in bufio encoding/json math/big regexp testing testing/quick text/tabwriter; do
            echo "import _ \\"$name\\"" >>warm_test.go
        done
        GOCACHE=$OUT go test .
    """,
    env={"CGO_ENABLED": "0", "GOPROXY": "off", "GOTOOLCHAIN": "local"},
)

# Gradle's own JVM, which ends too soon to gain from the optimising compiler.
_BRIEF_JVM = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Xms64m -Xmx512m"
_JAVA = Language(
    command="./gradlew test",
    version="javac -version && command -v gradle",
    install=f"{_CONDA} openjdk=21 gradle=8",
    passed=r"^\S.* > .* PASSED$",
    failed=r"^\S.* > .* FAILED$",
    noise=(
        r".* PASSED$|> Task |\s+at (app//)?(org\.|java\.)|> Run with |To honour |Daemon will "
        r"|Deprecated Gradle |You can use '--warning-mode |For more on this, |\[Incubating"
    ),
    skip_marker=(r"@Disabled\([^)]*\)\s*\n", ""),
    library="jars",
    # The real wrapper would download Gradle, and Gradle the jars, for every sandbox.
    setup="""
        above=$(cd .. && pwd)
        echo 'allprojects { afterEvaluate { project ->
            def jars = project.fileTree(System.getenv("POLYGLOT_LIBRARIES") + "/jars")
            project.configurations.findAll { !it.dependencies.empty }.each {
                it.dependencies.clear()
                project.dependencies.add(it.name, jars)
            }
            project.test.testLogging.events("passed", "failed", "skipped")
        } }' >../offline.gradle
        printf '#!/bin/sh\\nexec gradle --offline --no-daemon -g "%s" -I "%s" "$@"\\n' \\
            "$above/gradle" "$above/offline.gradle" >gradlew
        chmod +x gradlew
        if [ -d "$PREBUILT" ]; then cp -R "$PREBUILT" ../gradle; fi
    """,
    needs="""
        for name in $(sed -n 's/^ *[a-zI]*mplementation *"[^:]*:\\([^:"]*\\).*/\\1/p' build.gradle)
        do ls "$POLYGLOT_LIBRARIES/jars/$name"*.jar; done
    """,
    # Gradle compiles and analyses much on its first run. The trial holds none of the tests.
    prebuild="""
        mkdir -p ../warm/src/test/java && cp build.gradle gradlew ../warm && cd ../warm
        echo 'class WarmTest { @org.junit.jupiter.api.Test void runs() {} }' \\
            >src/test/java/WarmTest.java
        ./gradlew test && cp -R ../gradle/caches "$OUT"
    """,
    env={
        "GRADLE_OPTS": f"{_BRIEF_JVM} -Dorg.gradle.jvmargs='{_BRIEF_JVM}' "
        "-Dorg.gradle.welcome=never"
    },
)

_JAVASCRIPT = Language(
    command="npm run test",
    version="node --version && command -v npm",
    install=f"{_CONDA} nodejs=20",
    passed=r"^Tests:.*?(\d+) passed",
    failed=r"^Tests:.*?(\d+) failed",
    noise=r"> |\s+[✓○] |\s+at .*node_modules|Time: ",
    skip_marker=(r"\bxtest\(", "test("),
    library="node_modules",
    setup='ln -s "$POLYGLOT_LIBRARIES/node_modules" ../node_modules',
    needs="ls ../node_modules/.bin/jest ../node_modules/@exercism/babel-preset-javascript",
    env={"npm_config_update_notifier": "false"},
)

_PYTEST_SUMMARY = r"^=* ?(?:\d+ \w+, )*(\d+) {}\b.* in \d[\d.]*s"
_PYTHON = Language(
    command="pytest",
    version="python3 -c 'import sys, _pytest; print(sys.version, _pytest.__version__)'",
    install="pip install pytest",
    passed=_PYTEST_SUMMARY.format("passed"),
    failed=_PYTEST_SUMMARY.format("failed"),
    noise=r"=+ test session starts|platform |rootdir: ",
    # Shows that pytest works, and keeps its bytecode, which a read-only mount may lack.
    prebuild="""
        mkdir ../warm && cd ../warm && echo 'import unittest; test_it = lambda: None' >warm_test.py
        PYTHONDONTWRITEBYTECODE= PYTHONPYCACHEPREFIX=$OUT python3 -m pytest
    """,
    preamble="""
        [ ! -d "$PREBUILT" ] || export PYTHONPYCACHEPREFIX="$PREBUILT" PYTHONDONTWRITEBYTECODE=1
        pytest() { python3 -m pytest "$@"; }
    """,
    env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
)

_RUST = Language(
    command="cargo test -- --include-ignored",
    version="cargo --version && cc --version",
    install=f"{_CONDA} rust",
    passed=r"^test result: \w+\. (\d+) passed",
    failed=r"^test result: .* (\d+) failed",
    noise=r"\s+(Compiling|Finished|Locking|Running) |test .* \.\.\. ok$|running 0|test result: ok",
    library="crates",
    setup="""
        mkdir ../.cargo && echo 'build.target-dir = "target"' >../.cargo/config.toml
        if [ -d "$POLYGLOT_LIBRARIES/crates" ]; then
            echo "source.crates-io.replace-with = 'fetched'
                source.fetched.directory = '$POLYGLOT_LIBRARIES/crates'" >>../.cargo/config.toml
        fi
    """,
    needs="cargo generate-lockfile",
    env={"CARGO_NET_OFFLINE": "true", "CARGO_INCREMENTAL": "0", "CARGO_PROFILE_DEV_DEBUG": "0"},
)

LANGUAGES = {
    "cpp": _CPP,
    "go": _GO,
    "java": _JAVA,
    "javascript": _JAVASCRIPT,
    "python": _PYTHON,
    "rust": _RUST,
}


_PROGRAMS = {
    "cpp": ("c++", "cmake", "make"),
    "go": ("go",),
    "java": ("javac", "gradle"),
    "javascript": ("node",),
    "rust": ("rustc",),
}
# What is on the path may be a version manager's shim, which knows the real prefix.
_ASK_PREFIX = {
    "go": ("env", "GOROOT"),
    "node": ("-p", "path.resolve(process.execPath, '../..')"),
    "rustc": ("--print", "sysroot"),
}
# Never a whole prefix: its top, etc/ and share/ are where settings and credentials lie.
_PARTS = (
    *("bin", "lib", "lib64", "libexec", "include", "*-linux-gnu", "share/cmake*"),
    *("src", "pkg", "go.env", "VERSION", "conf", "release"),
)
_PYTEST_MODULES = ("pytest", "_pytest", "py", "pluggy", "iniconfig", "packaging", "pygments")


@dataclass(frozen=True)
class Toolchain:
    """The paths to show, each at its own place, and the variables that lead to them."""

    paths: tuple[Path, ...] = ()
    env: dict[str, str] = field(default_factory=dict)


def find_toolchain(language: str) -> Toolchain:
    """Find as much of the toolchain as the host has. `ExerciseRunner.check` tries it."""
    if language not in _PROGRAMS:
        return _pytest_toolchain()
    found = [(name, shutil.which(name)) for name in _PROGRAMS[language]]
    prefixes = [_prefix(name, program) for name, program in found if program]
    # A conda environment keeps its programs' shared libraries further up.
    above = [it for prefix in prefixes for it in prefix.parents if (it / "conda-meta").is_dir()]
    paths = [path for prefix in prefixes for part in _PARTS for path in prefix.glob(part)]
    paths += [it / "lib" for it in above]
    own = [str(prefix / "bin") for prefix in prefixes]
    search = [it for it in own if it not in host.SYSTEM_PATH] + host.with_python(host.SYSTEM_PATH)
    return Toolchain(_outermost(paths), {"PATH": ":".join(dict.fromkeys(search))})


@cache
def _prefix(name: str, program: str) -> Path:
    prefix = Path(_ask(program, _ASK_PREFIX[name])) if name in _ASK_PREFIX else Path()
    prefix = prefix.resolve() if prefix.is_absolute() else Path(program).resolve().parent.parent
    if prefix in (Path.home().resolve(), Path.home().resolve() / ".local"):
        raise SandboxUnavailable(
            f"{program} is installed straight into {prefix}, which no sandbox may see. "
            "Put one that has a folder of its own first on PATH, or pass --sandbox docker."
        )
    return prefix


def _ask(program: str, arguments: tuple[str, ...]) -> str:
    try:
        done = subprocess.run(
            [program, *arguments], capture_output=True, text=True, timeout=120, cwd="/", input=""
        )
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return done.stdout.strip()


def _pytest_toolchain() -> Toolchain:
    """The sandbox's Python is the one that runs KSI, so it can use the same pytest."""
    specs = filter(None, map(find_spec, _PYTEST_MODULES))
    files = [Path(spec.origin) for spec in specs if spec.origin]
    paths = [file.parent if file.stem == "__init__" else file for file in files]
    # Some versions of pytest look up the versions of these packages as they start.
    paths += [it for path in paths for it in path.parent.glob(f"{path.stem}-*.dist-info")]
    folders = dict.fromkeys(str(path.parent) for path in paths)
    return Toolchain(_outermost(paths), {"PYTHONPATH": ":".join(folders)})


def _outermost(paths: list[Path]) -> tuple[Path, ...]:
    """Without those that another one holds, or that every sandbox sees."""
    holders = {*paths, Path("/usr")}
    return tuple(sorted({it for it in paths if it.exists() and holders.isdisjoint(it.parents)}))
