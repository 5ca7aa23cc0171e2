"""The user's package indexes, proxies and certificate authorities, as a task's `setup` gets them.

Only settings that say where to fetch and how to sign in are taken. The others name the host's
caches, prefixes and compilers, which a sandbox does not have.
"""

import configparser
import os
import re
import shutil
import ssl
import subprocess
import sys
import tomllib
from base64 import b64encode
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from itertools import pairwise
from pathlib import Path
from typing import Any
from urllib.parse import unquote
from xml.etree import ElementTree

from ksi.errors import InputError
from ksi.sandbox.base import RUNTIME_FOLDER, Mount
from ksi.sandbox.host import PROXY_VARIABLES

DISTINCT_LENGTH = 12
"""A shorter password, such as "changeit", may also occur by chance in a package or a repository."""

_CERTIFICATES = (
    *("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO"),
    "NODE_EXTRA_CA_CERTS",
)
_PIP = (
    *("index_url", "extra_index_url", "no_index", "find_links", "trusted_host", "proxy"),
    *("cert", "client_cert", "timeout", "default_timeout", "retries"),
)
_UV = (
    *("index", "index_*", "default_index", "extra_index_url", "find_links", "no_index"),
    *("*insecure_host", "native_tls", "system_certs", "http_*", "*_mirror", "pip"),
)
_NPM = (
    *("*registry", "//*", "_auth*", "_password", "username", "always_auth", "*proxy"),
    *("ca", "ca[[]]", "cafile", "cert", "key", "strict_ssl", "fetch_*", "disturl"),
)
_GO = ("GOPROXY", "GOPRIVATE", "GONOPROXY", "GONOSUMDB", "GOSUMDB", "GOINSECURE", "GOVCS")
_CARGO = ("source", "registries", "registry", "http", "net")
_JAVA_OPTIONS = ("MAVEN_OPTS", "GRADLE_OPTS", "JAVA_OPTS", "JAVA_TOOL_OPTIONS")
_VARIABLES = (
    *(*PROXY_VARIABLES, *_CERTIFICATES, "SSL_CERT_DIR", "SSL_CLIENT_CERT", *_GO, *_JAVA_OPTIONS),
    *(f"PIP_{name}" for name in _PIP),
    *(f"UV_{name}" for name in _UV),
    *(f"NPM_CONFIG_{name}" for name in _NPM),
    *("NPM_TOKEN", "NODE_AUTH_TOKEN", "COREPACK_NPM_*", "YARN_NPM_*", "YARN_REGISTRY"),
    *("CARGO_REGISTRIES_*", "CARGO_HTTP_*", "CARGO_NET_*", "ORG_GRADLE_PROJECT_*"),
    *("POETRY_HTTP_BASIC_*", "POETRY_CERTIFICATES_*"),
)
_SECRET_NAMES = (
    *("*password*", "*passphrase*", "*token*", "*secret*", "*_auth", "*auth_ident", "*apikey*"),
    *("*api_key*", "*extraheader", "key", "*pw", "*passwd*"),
)
_JAVA_TRUST_STORES = ("/etc/ssl/certs/java/cacerts", "/etc/pki/java/cacerts")
_REMOVED = "removed"
_URL_USER = re.compile(r"(?<=://)[^/\s\"'<>]+@")
_REFERENCE = re.compile(r"\$\{(?:env\.)?(\w+)\??\}|getenv\(\s*[\"'](\w+)")
_QUOTED = re.compile(r"(?<=[=\s])([\"'])(.+?)\1")


class PackageSettings:
    """Reads the settings of pip, uv, npm, Go, Cargo, Maven, Gradle and git from this machine.

    With `mounted`, the host's files that they name are expected among the `runtime_mounts`.
    """

    def __init__(self, *, mounted: bool) -> None:
        self.variables: dict[str, str] = {}
        self.files: dict[str, str] = {}
        """By their paths in the home folder."""
        self.offline_files: dict[str, str] = {}
        """What replaces some of `files` after the setup, with no credentials. Cargo, Maven and
        Gradle find a download again only if they know the repository that it came from."""
        self.mounts: list[Mount] = []
        self.credentials: set[str] = set()
        self._mounted = mounted
        self._read_pip()
        self._read_go()
        self._take_variables(name for name in os.environ if _matches(name, _VARIABLES))
        self._read_uv()
        self._read_npm()
        self._read_cargo()
        self._read_maven()
        self._read_gradle()
        self._read_git()
        self._read_netrc()

    def trust_as_the_host_does(self) -> None:
        """Add the system's certificate authorities, of which an image knows nothing."""
        if bundle := ssl.get_default_verify_paths().cafile:
            for name in _CERTIFICATES:
                self.variables.setdefault(name, self._shown(bundle))
        for store in filter(os.path.isfile, _JAVA_TRUST_STORES):
            # Of two such options Java takes the last, which is the user's.
            own = self.variables.get("JAVA_TOOL_OPTIONS", "")
            option = f"-Djavax.net.ssl.trustStore={self._shown(store)}"
            self.variables["JAVA_TOOL_OPTIONS"] = f"{option} {own}".strip()

    def _read_pip(self) -> None:
        paths = [Path("/etc/xdg/pip/pip.conf"), Path("/etc/pip.conf"), _home(".pip/pip.conf")]
        paths += [_home("Library/Application Support/pip/pip.conf"), _config("pip/pip.conf")]
        paths += [Path(sys.prefix, "pip.conf"), _named_by("PIP_CONFIG_FILE", Path(os.devnull))]
        parser = configparser.RawConfigParser(strict=False)
        for path in paths if os.environ.get("PIP_CONFIG_FILE") != os.devnull else []:
            with _parsing(path):
                parser.read_string(_text(path))
        for section in filter(parser.has_section, ("global", "install")):
            for key, value in parser.items(section):
                if _matches(key, _PIP):
                    name = f"PIP_{key.upper().replace('-', '_')}"
                    self.variables[name] = self._value(key, " ".join(value.split()))

    def _read_go(self) -> None:
        for path in (_home("Library/Application Support/go/env"), _config("go/env")):
            for key, value in _assignments(_text(_named_by("GOENV", path))):
                if key in _GO:
                    self.variables[key] = self._value(key, value)

    def _read_uv(self) -> None:
        own = _named_by("UV_CONFIG_FILE", _config("uv/uv.toml"))
        settings = _toml(Path("/etc/uv/uv.toml")) | _toml(own)
        if "pip" in settings:
            settings["pip"] = _only(settings["pip"], _UV)
        self._add_toml(".config/uv/uv.toml", _only(settings, _UV))

    def _read_npm(self) -> None:
        prefix = Path(shutil.which("node") or "/usr/bin/node").resolve().parent.parent
        usual = Path("/etc/npmrc") if prefix == Path("/usr") else prefix / "etc/npmrc"
        shared = _named_by("NPM_CONFIG_GLOBALCONFIG", usual)
        own = _named_by("NPM_CONFIG_USERCONFIG", _home(".npmrc"))
        text = f"{_text(shared)}\n{_text(own)}"
        taken = [(key, value) for key, value in _assignments(text) if _matches(key, _NPM)]
        self._add(".npmrc", "".join(f"{key}={self._value(key, value)}\n" for key, value in taken))

    def _read_cargo(self) -> None:
        import tomli_w

        folder = _named_by("CARGO_HOME", _home(".cargo"))
        settings = _only(_toml(folder / "config") or _toml(folder / "config.toml"), _CARGO)
        # The token of crates.io only serves to publish.
        settings.get("registry", {}).pop("token", None)
        self._add_toml(".cargo/config.toml", settings)
        tokens = _toml(folder / "credentials") or _toml(folder / "credentials.toml")
        self._add_toml(".cargo/credentials.toml", _only(tokens, ["registries"]))
        registries = {k: _only(v, ["index"]) for k, v in settings.get("registries", {}).items()}
        for name, value in self.variables.items():
            if fnmatchcase(name, "CARGO_REGISTRIES_*_INDEX"):
                key = name.removeprefix("CARGO_REGISTRIES_").removesuffix("_INDEX")
                registries[key.lower().replace("_", "-")] = {"index": value}
        if registries or "source" in settings:
            public = tomli_w.dumps({"source": settings.get("source", {}), "registries": registries})
            self.files.setdefault(".cargo/config.toml", "")
            self.offline_files[".cargo/config.toml"] = _URL_USER.sub("", public)

    def _read_maven(self) -> None:
        path = _home(".m2/settings.xml")
        if not path.exists() and (program := shutil.which("mvn")):
            path = Path(program).resolve().parent.parent / "conf/settings.xml"
        if not (text := _text(path)):
            return
        with _parsing(path):
            root = ElementTree.fromstring(text.strip())
        for element in root.iter():
            element.tag, element.attrib = element.tag.rpartition("}")[2], {}
            element.text = self._value(element.tag, (element.text or "").strip())
        # The file that Maven comes with only blocks a mirror.
        if all(entry.findtext("blocked") == "true" for entry in root.iterfind("*/*")):
            return
        for header in root.iterfind("servers//httpHeaders/property/value"):
            self._value("token", header.text or "")
        _remove_children(root, ["localRepository"])
        self._add(".m2/settings.xml", ElementTree.tostring(root, encoding="unicode"))
        self._add(".m2/settings-security.xml", _text(_home(".m2/settings-security.xml")))
        _remove_children(root, ["servers", "proxies"])
        for profile in root.iterfind("profiles/profile"):
            _remove_children(profile, ["properties"])
        public = ElementTree.tostring(root, encoding="unicode")
        self.offline_files[".m2/settings.xml"] = _URL_USER.sub("", public)

    def _read_gradle(self) -> None:
        folder = _named_by("GRADLE_USER_HOME", _home(".gradle"))
        lines, public = [], []
        for key, value in _assignments(_text(folder / "gradle.properties")):
            if not key.startswith(("org.gradle.", "signing")):
                lines.append(f"{key}={self._value(key, value)}\n")
                # A build script fails if a property that it reads is missing.
                if not key.startswith("systemProp."):
                    stays = "://" in value or value in ("true", "false")
                    public.append(f"{key}={_URL_USER.sub('', value) if stays else _REMOVED}\n")
        self._add(".gradle/gradle.properties", "".join(lines))
        self.offline_files[".gradle/gradle.properties"] = "".join(public)
        for script in (*folder.glob("init.gradle*"), *folder.glob("init.d/*.gradle*")):
            name, text = f".gradle/{script.relative_to(folder)}", _text(script)
            self._add(name, text)
            self.offline_files[name] = "\n".join(map(self._public_code, text.splitlines()))

    def _public_code(self, line: str) -> str:
        """A line of a Gradle script, without the credentials that are written in it."""
        self._note_urls(line)
        if "://" in line or not _matches(line.strip(), (*_SECRET_NAMES, "value*")):
            return _URL_USER.sub("", line)
        self.credentials.update(found[2] for found in _QUOTED.finditer(line))
        return _QUOTED.sub(f'"{_REMOVED}"', line)

    def _read_git(self) -> None:
        """Go, pip and Cargo fetch private repositories through git."""
        if not shutil.which("git"):
            return
        ask = ["git", "config", "--global", "--includes", "--null", "--list"]
        listing = subprocess.run(ask, capture_output=True, text=True, check=False).stdout
        lines = []
        for key, _, value in (entry.partition("\n") for entry in listing.split("\0")):
            if _matches(key, ("url.*.insteadof", "http.*")):
                self._note_urls(key)
                section, _, rest = key.partition(".")
                address, _, name = rest.rpartition(".")
                heading = f'[{section} "{address}"]' if address else f"[{section}]"
                lines.append(f'{heading}\n{name} = "{self._value(name, value)}"\n')
        if stored := _text(_home(".git-credentials")):
            self._note_urls(stored)
            self._add(".git-credentials", stored)
            lines.append("[credential]\nhelper = store\n")
        self._add(".config/git/config", "".join(lines))

    def _read_netrc(self) -> None:
        text = _text(_named_by("NETRC", _home(".netrc")))
        words = text.split()
        pairs = pairwise(words)
        self.credentials.update(value.strip('"') for key, value in pairs if key == "password")
        self._add(".netrc", text)

    def _add(self, path: str, text: str) -> None:
        if text:
            self.files[path] = text
            named = ["".join(groups) for groups in _REFERENCE.findall(text)]
            self._take_variables(name for name in named if name not in ("HOME", "PATH"))

    def _add_toml(self, path: str, settings: dict[str, Any]) -> None:
        import tomli_w

        def taken(key: str, value: Any) -> Any:
            if isinstance(value, dict):
                return {name: taken(name, each) for name, each in value.items()}
            if isinstance(value, list):
                return [taken(key, each) for each in value]
            return self._value(key, value) if isinstance(value, str) else value

        self._add(path, tomli_w.dumps(taken("", settings)))

    def _take_variables(self, names: Iterable[str]) -> None:
        for name in names:
            if name in os.environ and name.isascii() and name.isidentifier():
                self.variables[name] = self._value(name, os.environ[name])

    def _value(self, name: str, value: str) -> str:
        """Return a setting's value as the sandbox needs it, and note the credentials in it."""
        self._note_urls(value)
        if name in _JAVA_OPTIONS:
            options = (word.partition("=") for word in value.split())
            wanted = ("-Djavax.net.*", "-D*proxy*", "-D*ssl*", "-Djava.net.*", "-Djdk.http.*")
            taken = [f"{k}={self._value(k, v)}" for k, _, v in options if _matches(k, wanted)]
            return " ".join(taken)
        if _matches(name, _SECRET_NAMES):
            if "${" not in value and value != "false":
                self.credentials.update(value.strip("\"'").split()[-1:])
            return value
        whole = self._shown(value)
        return whole if whole != value else " ".join(map(self._shown, value.split(" ")))

    def _note_urls(self, text: str) -> None:
        for found in _URL_USER.findall(text):
            user, _, password = found.removesuffix("@").partition(":")
            if password:
                basic = b64encode(unquote(f"{user}:{password}").encode()).decode()
                self.credentials |= {found, basic}
            # A token can stand in the user's place, but `git@` and the like are no secret.
            secret = user if password in ("", "x-oauth-basic") else password
            if password or len(user) >= DISTINCT_LENGTH:
                self.credentials |= {secret, unquote(secret)}

    def _shown(self, value: str) -> str:
        """If `value` names a file or folder of the host, mount it and return its path there."""
        name = value.strip("\"'").removeprefix("file://")
        if not name.startswith(("/", "~/")):
            return value
        path = Path(name).expanduser()
        if not os.path.exists(path) or Path.home().is_relative_to(path):  # noqa: PTH110
            return value
        if not self._mounted:
            return value.replace(name, str(path))
        mount = next((each for each in self.mounts if each.source == str(path)), None)
        if mount is None:
            self.mounts.append(mount := Mount(str(path), f"{len(self.mounts)}/{path.name}"))
        return value.replace(name, f"{RUNTIME_FOLDER}/{mount.target}")


def _matches(name: str, patterns: Iterable[str]) -> bool:
    """Whether a name fits a glob, whatever its case, and with `-` and `_` taken as the same."""
    plain = name.lower().replace("-", "_")
    return any(fnmatchcase(plain, pattern.lower().replace("-", "_")) for pattern in patterns)


def _only(settings: dict[str, Any], patterns: Iterable[str]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if _matches(key, patterns)}


def _remove_children(parent: ElementTree.Element, tags: list[str]) -> None:
    parent[:] = [child for child in parent if child.tag not in tags]


def _home(name: str) -> Path:
    return Path.home() / name


def _config(name: str) -> Path:
    return _named_by("XDG_CONFIG_HOME", _home(".config")) / name


def _named_by(variable: str, default: Path) -> Path:
    named = os.environ.get(variable) or os.environ.get(variable.lower())
    return Path(named).expanduser() if named else default


def _text(path: Path) -> str:
    """A file's text. The package managers, too, pass over a file that they cannot open."""
    try:
        return path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError:
        return ""


def _toml(path: Path) -> dict[str, Any]:
    with _parsing(path):
        return tomllib.loads(_text(path))


def _assignments(text: str) -> Iterator[tuple[str, str]]:
    for line in text.splitlines():
        key, equals, value = line.strip().partition("=")
        if equals and not key.startswith(("#", ";", "!")):
            yield key.strip(), value.strip()


@contextmanager
def _parsing(path: Path) -> Iterator[None]:
    try:
        yield
    except (configparser.Error, tomllib.TOMLDecodeError, ElementTree.ParseError) as error:
        # The parser's message may quote a line that holds a password.
        kind = type(error).__name__
        raise InputError(f"The setup needs {path}, which is not well formed ({kind})") from None
