#!/bin/sh
# Stands before docker and podman on the tests' PATH, so that no test can reach a registry.
engine=$(cat "$0.real")

refuse() {
    echo "the tests never pull an image: $*" >&2
    exit 125
}

require_bases() {
    [ -f "$1" ] || refuse "no Dockerfile at '$1'"
    for base in $(awk 'toupper($1) == "FROM" { print $2 }' "$1"); do
        "$engine" image inspect "$base" >/dev/null 2>&1 || refuse "$base"
    done
}

case $1 in
pull) refuse "$@" ;;
run | create)
    action=$1
    shift
    set -- "$action" --pull=never "$@"
    ;;
build)
    for word; do
        case $previous in -f | --file) file=$word ;; esac
        case $word in --file=*) file=${word#*=} ;; esac
        previous=$word
    done
    require_bases "${file:-$word/Dockerfile}"
    ;;
esac
exec "$engine" "$@"
