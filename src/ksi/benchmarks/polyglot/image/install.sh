#!/bin/sh
# Usage: install.sh FOLDER LANGUAGE...
# Fetches the libraries that Polyglot's tests need into FOLDER, so that they can run offline.
set -eu

javascript() {
    npm install --prefix "$folder" --no-audit --no-fund --ignore-scripts \
        jest@29.7.0 babel-jest@29.6.4 core-js@3.37.1 \
        @babel/core@7.25.2 @exercism/babel-preset-javascript@0.2.1
}

java() {
    echo 'rootProject.name = "libraries"' >settings.gradle
    cat >build.gradle <<'END'
plugins { id "java" }
repositories { mavenCentral() }
dependencies {
    implementation platform("org.junit:junit-bom:5.10.0")
    implementation "org.junit.jupiter:junit-jupiter"
    implementation "org.junit.platform:junit-platform-launcher"
    implementation "org.assertj:assertj-core:3.25.1"
    implementation "io.reactivex.rxjava2:rxjava:2.2.12"
    implementation "org.json:json:20190722"
}
tasks.register("fetch", Sync) {
    from configurations.compileClasspath, configurations.runtimeClasspath
    into project.property("jars")
    duplicatesStrategy = "exclude"
}
END
    gradle --no-daemon --gradle-user-home "$PWD/home" -Pjars="$folder/jars" fetch
}

rust() {
    cargo init --lib --name libraries --vcs none
    cargo add anyhow@1.0 rand@0.8 time@0.3
    # Only reference solutions use the rest.
    cargo add counter@0.5.2 itertools@0.5 num-bigint@0.4.4 num-traits@0.2.16 \
        permutohedron@0.2 regex@0.2 thiserror@1.0
    echo 'old-rand = { package = "rand", version = "0.3.12" }' >>Cargo.toml
    cargo vendor "$folder/crates" >/dev/null
}

usage() {
    echo "Usage: $0 FOLDER [java] [javascript] [rust]" >&2
    exit 2
}

[ $# -ge 2 ] || usage
mkdir -p "$1"
folder=$(cd "$1" && pwd)
shift
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
for language; do
    case $language in java | javascript | rust) ;; *) usage ;; esac
    cd "$(mktemp -d "$scratch/XXXXXX")"
    "$language"
done
