"""A `setup` installs with the user's settings, and leaves none of their credentials behind."""

import logging
import subprocess
from pathlib import Path

import pytest
from support.checkouts import commit
from support.model_server import Call, ModelServer
from support.private_index import (
    BASIC,
    PASSWORD,
    USER,
    forget_the_machine,
    make_certificates,
    private_index,
)
from support.sandboxes import ENGINES, needs_bubblewrap, options_for

from ksi.cli import main
from ksi.config.settings import GenerationConfig
from ksi.errors import InputError
from ksi.sandbox.backends import sandbox_factory
from ksi.sandbox.base import SandboxSpec
from ksi.sandbox.toolchains import with_toolchains

# The patterns are split, so that the command does not find itself.
SEARCH = (
    "{ env; cat /proc/[0-9]*/environ; find ~ /tmp/ksi-copy /workspace -type f -exec cat {} +; } "
    f"2>/dev/null | grep -ac -e {PASSWORD[:5]}''{PASSWORD[5:]} -e {BASIC[:5]}''{BASIC[5:]}"
)
FETCH = """python3 -c '
import base64, os, ssl, urllib.parse, urllib.request
url = urllib.parse.urlsplit(os.environ["PIP_INDEX_URL"])
user, address = url.netloc.split("@")
signed = {"Authorization": "Basic " + base64.b64encode(user.encode()).decode()}
request = urllib.request.Request(f"https://{address}{url.path}/inhouse/", headers=signed)
trust = ssl.create_default_context(cafile=os.environ["PIP_CERT"])
open("page", "wb").write(urllib.request.urlopen(request, context=trust).read())'"""
REPOSITORIES = {
    "python": (
        ["--setup=pip install -r requirements.txt", "--test-command=python -m unittest"],
        {"requirements.txt": "inhouse", "app.py": "def answer():\n    return 0\n"},
        {
            "app.py": "import inhouse\n\ndef answer():\n    return inhouse.ANSWER\n",
            "test_app.py": "import app, unittest\n\nclass Test(unittest.TestCase):\n"
            "    def test_answer(self):\n        assert app.answer() == 42\n",
        },
    ),
    "javascript": (
        ["--test-command=node --test", "--toolchains=node"],
        {"package.json": '{"dependencies": {"inhouse": "1.0.0"}}', "app.js": "exports.answer = 0"},
        {
            "app.js": "exports.answer = require('inhouse').answer",
            "app.test.js": "require('node:test')('answers', () => "
            "require('assert').equal(require('./app').answer, 42))",
        },
    ),
}


def write(name, text):
    (Path.home() / name).parent.mkdir(parents=True, exist_ok=True)
    (Path.home() / name).write_text(text)


def places_with_the_password(*folders):
    files = [path for folder in folders for path in folder.rglob("*") if path.is_file()]
    return [it for it in files if any(s.encode() in it.read_bytes() for s in (PASSWORD, BASIC))]


@pytest.fixture
def company(tmp_path, monkeypatch, caplog):
    """A home as a company's wiki has it set up. Returns the folder of KSI's cache."""
    caplog.set_level(logging.INFO)
    monkeypatch.setenv("RUSTUP_HOME", str(Path.home() / ".rustup"))
    forget_the_machine(monkeypatch, tmp_path / "home")
    authority, context = make_certificates(Path.home())
    with private_index(context) as address:
        write(
            ".config/pip/pip.conf",
            f"[global]\nindex-url = https://{USER}:{PASSWORD}@{address}/simple\n"
            f"cert = {authority}\nextra-index-url =\nfind-links =\nrequire-virtualenv = true\n",
        )
        write(".npmrc", f"registry=https://{address}/npm/\n//{address}/:_auth=${{CORP_NPM}}\n")
        write(".config/go/env", f"GOPROXY=https://{address}/go\nGOSUMDB=off\nGOPATH=/nowhere\n")
        write(".netrc", f"machine {address} login {USER} password {PASSWORD}\n")
        write(
            ".cargo/config.toml",
            f'[source.crates-io]\nreplace-with = "corp"\n[http]\ncainfo = "{authority}"\n'
            f'[registries.corp]\nindex = "sparse+https://{address}/cargo/"\n'
            'credential-provider = "cargo:token"\n[build]\nrustc-wrapper = "sccache"\n',
        )
        write(".cargo/credentials.toml", f'[registries.corp]\ntoken = "Basic {BASIC}"\n')
        monkeypatch.setenv("CORP_NPM", BASIC)
        monkeypatch.setenv("NODE_EXTRA_CA_CERTS", str(authority))
        monkeypatch.setenv("SSL_CERT_FILE", str(authority))
        yield Path.home() / ".cache"
    assert PASSWORD not in caplog.text


def test_each_back_end_reaches_the_index_and_keeps_no_password(
    backend, workspace, company, caplog, request
):
    def remove_image():
        images = [f"localhost/ksi-setup:{each.stem}" for each in company.rglob("*.lock")]
        subprocess.run([backend, "rmi", *images], capture_output=True, check=False)

    copies = "env | tee ~/build.log; cp ~/.netrc copied; chmod 400 copied; echo fund=0 >>~/.npmrc"
    if backend in ENGINES:
        request.addfinalizer(remove_image)
        copies += "; env >/tmp/ksi-copy"
    spec = SandboxSpec(setup=f"{FETCH} && {{ {copies}; }} # {company}")
    with sandbox_factory(GenerationConfig(**options_for(backend)))(workspace, spec) as sandbox:
        assert "inhouse-1.0" in sandbox.run("cat page", timeout_sec=60).stdout
        assert sandbox.run("cat ~/.npmrc", timeout_sec=60).stdout == "fund=0\n"
        if backend != "local":
            assert sandbox.run(SEARCH, timeout_sec=60).stdout == "0\n"
    assert "setup: PIP_INDEX_URL=https://xxx" in caplog.text
    assert not places_with_the_password(company)


def test_a_failed_setup_shows_and_keeps_no_password(company):
    spec = SandboxSpec(setup="cat ~/.netrc; cp ~/.netrc copied; exit 3")
    with pytest.raises(InputError, match=r"(?s)exit code 3.*login builder password xxx"):
        sandbox_factory(GenerationConfig(sandbox="local")).check(spec)
    assert not places_with_the_password(company)


@pytest.mark.parametrize(
    ("password", "packaged", "copied"),
    [("s3cr3t!", "s3cr3t!", "xxxxxxx"), ("quokka", "none", "xxxxxx"), ("admin", "admin", "admin")],
)
def test_a_short_password_is_erased_unless_it_is_a_word_that_packages_use_too(
    password, packaged, copied, company, workspace
):
    write(".netrc", f"machine repo.example login me password {password}\n")
    download = f"mkdir node_modules; echo '{packaged}' >node_modules/a.js"
    spec = SandboxSpec(setup=f"{download}; cut -d' ' -f6 ~/.netrc >copied")
    with sandbox_factory(GenerationConfig(sandbox="local"))(workspace, spec) as sandbox:
        kept = sandbox.run("cat node_modules/a.js copied", timeout_sec=60).stdout
    assert kept.split() == [packaged, copied]


def test_output_shows_while_it_runs(company, tmp_path, caplog):
    def answer(record):
        if record.getMessage() == "setup: waiting":
            (tmp_path / "seen").touch()
        return True

    caplog.handler.addFilter(answer)
    wait = f"echo waiting; until [ -e {tmp_path}/seen ]; do sleep 0.05; done"
    spec = SandboxSpec(setup=wait, build_timeout_sec=60)
    sandbox_factory(GenerationConfig(sandbox="local")).check(spec)
    caplog.handler.removeFilter(answer)
    assert (tmp_path / "seen").exists()


def test_maven_and_gradle_keep_their_repositories_and_lose_even_a_short_password(
    company, workspace
):
    write(
        ".m2/settings.xml",
        '<settings xmlns="http://maven.apache.org/SETTINGS/1.0.0"><servers><server><id>corp</id>'
        "<password>hunter2</password></server></servers><mirrors><mirror><id>corp</id>"
        "<url>https://me:hunter2@repo.example/m2</url></mirror></mirrors></settings>",
    )
    write(".gradle/gradle.properties", "repoUrl=https://repo.example/g\nrepoPw=hunter2\n")
    write(".gradle/init.d/a.gradle", "url 'https://repo.example/i'\n  password = 'hunter2'\n")
    show = "cat ~/.m2/settings.xml ~/.gradle/gradle.properties ~/.gradle/init.d/*"
    spec = SandboxSpec(setup=f"{show} | grep -o hunter2 | wc -l >count")
    with sandbox_factory(GenerationConfig(sandbox="local"))(workspace, spec) as sandbox:
        assert sandbox.run("cat count", timeout_sec=60).stdout.strip() == "4"
        kept = sandbox.run(show, timeout_sec=60).stdout
    assert "hunter2" not in kept
    assert kept.count("https://repo.example/") == 3


@pytest.mark.slow
@needs_bubblewrap
@pytest.mark.parametrize("language", REPOSITORIES)
def test_a_repository_is_mined_and_run_behind_the_index(language, company, tmp_path):
    flags, start, fix = REPOSITORIES[language]
    commit("app", start, "Start")
    commit("app", fix, "Answer as the library does")
    assert main(["mine", "app", "--sandbox=bubblewrap", "-o", "out/tasks.jsonl", *flags]) == 0
    assert len(Path("out/tasks.jsonl").read_text().splitlines()) == 1

    def look_around(asked):
        if asked.tools and not asked.results:
            return Call("bash", {"command": "env; find ~ /etc -type f -size -9 -exec cat {} +"})
        return "Done."

    run = ["--tasks-path=out/tasks.jsonl", "--generations=1", "--no-memory", "--sandbox=bubblewrap"]
    with ModelServer(look_around) as server:
        assert main([*run, *server.flags(), "--knowledge-db-path=out/store.sqlite"]) == 0
    read = server.requests[-1].text
    assert "HOME=/home/agent" in read
    assert PASSWORD not in read and BASIC not in read
    assert not places_with_the_password(company, tmp_path / "out")


@pytest.mark.slow
@needs_bubblewrap
@pytest.mark.parametrize(
    ("program", "files", "setup", "offline"),
    [
        (
            "go",
            {
                "go.mod": "module app\nrequire corp.example/inhouse v1.0.0\n",
                "a.go": 'package app\nimport _ "corp.example/inhouse"\n',
            },
            "go mod download corp.example/inhouse",
            "go list -deps -mod=mod",
        ),
        (
            "cargo",
            {
                "Cargo.toml": '[package]\nname = "app"\n[dependencies]\ninhouse = "1"\n',
                "src/lib.rs": "extern crate inhouse;",
            },
            "cargo fetch",
            "cargo check --offline",
        ),
    ],
)
def test_what_was_fetched_is_found_offline(program, files, setup, offline, company, workspace):
    for name, text in files.items():
        (workspace / "repo" / name).parent.mkdir(exist_ok=True)
        (workspace / "repo" / name).write_text(text)
    spec = with_toolchains(SandboxSpec(setup=setup, setup_files=files), [program], mounted=True)
    with sandbox_factory(GenerationConfig(sandbox="bubblewrap"))(workspace, spec) as sandbox:
        result = sandbox.run(offline, timeout_sec=120)
    assert (result.exit_code, "inhouse" in result.output) == (0, True), result.output
    assert not places_with_the_password(company)
