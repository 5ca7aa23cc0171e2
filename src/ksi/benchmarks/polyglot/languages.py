"""What differs between the languages: commands, dependencies and the form of test reports.

The scripts run in the exercise's folder, and may write to the one above it. `$POLYGLOT_LIBRARIES`
holds what install.sh fetched, and `$PREBUILT` what `prebuild` made, if it has run.
"""

import re
from dataclasses import dataclass, field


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
