# Read by the one `sh` of a sandbox, ahead of the requests of channel.py. It needs only a POSIX
# shell and `cat`, and keeps no file that a command could remove.
#
# Descriptors: 3 and 4 lead to the host, 6 comes from it, 5 is a relayed job's standard error.
exec 3>&1 4>&2 6<&0 2>/dev/null

# A command may signal its parent.
trap : HUP INT TERM

# Loading a locale costs as much as the small programs here do.
ksi_lang=$LANG
unset LANG

# Searches the path without the process that `$(command -v NAME)` would cost.
ksi_find() {
    ksi_rest=$PATH:
    while [ -n "$ksi_rest" ]; do
        ksi_program=${ksi_rest%%:*}/$1 ksi_rest=${ksi_rest#*:}
        case $ksi_program in /*) [ -f "$ksi_program" ] && [ -x "$ksi_program" ] && return ;; esac
    done
    return 1
}

ksi_shell=/bin/sh
ksi_find bash && ksi_shell=$ksi_program
# Without this, each bash would look up the user's shell.
export SHELL="${SHELL:-$ksi_shell}"
if ksi_find setsid; then
    ksi_detacher=$ksi_program
    ksi_detached() { exec "$ksi_detacher" "$@"; }
elif ksi_find perl; then
    ksi_detacher=$ksi_program
    ksi_detached() { exec "$ksi_detacher" -e 'setpgrp; exec @ARGV' "$@"; }
else
    ksi_detached() { exec "$@"; }
fi

# ksi_command COMMAND: the job becomes the best shell there is, in a session of its own.
ksi_command() {
    ksi_detached "$ksi_shell" -c -- "$1" "${ksi_shell##*/}"
}

# ksi_run CONNECT NUMBER SCRIPT INPUT
# The job runs in the foreground, because a shell makes background jobs ignore SIGINT.
ksi_run() {
    if [ -n "$4" ]; then printf "$4" | (ksi_start "$@"); else (ksi_start "$@") </dev/null; fi
}

ksi_start() {
    ksi_find_self
    "$1"
    exec 3>&- 4>&- 5>&- 6<&-
    export KSI_JOB="$ksi_id-$2."
    [ -z "$ksi_lang" ] || export LANG="$ksi_lang"
    eval "$3"
}

# In a subshell, $$ is still the supervisor.
ksi_find_self() {
    if cd -P /proc/self; then
        ksi_self=${PWD##*/}
        cd "$OLDPWD"
    else
        ksi_self=$(exec sh -c 'echo $PPID')
    fi
}

# Direct jobs write to the host's named pipes in $ksi_pipes, so each costs one process.

# ksi_direct NUMBER SCRIPT INPUT
ksi_direct() {
    if [ -z "$ksi_watcher" ] || ! kill -0 "$ksi_watcher"; then
        ksi_watch &
        ksi_watcher=$!
    fi
    ksi_run ksi_to_pipes "$@"
    echo "ended $?" >&3
}

# Opening a pipe only to write would block if the host had died.
ksi_to_pipes() {
    echo "started $ksi_self" >&3
    exec 5<>"$ksi_pipes/out" >"$ksi_pipes/out" 5<>"$ksi_pipes/err" 2>"$ksi_pipes/err"
}

# Stops each job that the host names, until an empty line. If the host goes away, it stops all.
ksi_watch() {
    trap '' HUP TERM PIPE
    while read -r ksi_number ksi_leader <&4; do
        [ -n "$ksi_number" ] || exit
        ksi_kill "$ksi_id-$ksi_number." "$ksi_leader"
        echo "stopped $ksi_number" >&3
    done
    ksi_find_self
    ksi_kill "$ksi_id-" $$
}

# Relayed jobs are for a container, which shares only its standard streams with the host.

# ksi_relayed TOKEN NUMBER SCRIPT INPUT
ksi_relayed() {
    ksi_token=$1 ksi_label=$ksi_id-$2.
    shift
    ksi_mark open >&3
    { ksi_work "$@" | ksi_relay >&3; } 5>&1 | ksi_relay >&4
    ksi_mark idle >&3
    ksi_mark idle >&4
}

ksi_mark() {
    printf '%s%4s' "$ksi_token" "$1"
}

ksi_work() {
    trap : HUP INT TERM
    ksi_run ksi_to_relays "$@"
    ksi_status=$?
    # The job may have left a full pipe in non-blocking mode.
    ksi_mark $ksi_status || { sleep 1; ksi_mark $ksi_status; }
    ksi_mark $ksi_status >&5 || { sleep 1; ksi_mark $ksi_status >&5; }
}

ksi_to_relays() {
    exec 2>&5
    echo "$ksi_self"
    echo "$ksi_self" >&2
}

# Passes one of a job's pipes to the host, until the host sends a line: an empty one if the job
# has finished. What background processes print after that is discarded.
ksi_relay() {
    read -r ksi_leader
    exec 7<&0
    cat <&7 3>&- 4>&- 5>&- 6<&- &
    if ! read -r ksi_order <&6 || [ -n "$ksi_order" ]; then
        ksi_kill "$ksi_label" "$ksi_leader"
    fi
    kill -s KILL $!
    wait $! || { cat <&7 >/dev/null 3>&- 4>&- 5>&- 6<&- & }
}

# Call it in a subshell.
ksi_labelled() {
    if [ -d /proc/self ]; then
        exec grep -z -l -F "KSI_JOB=$1" /proc/[0-9]*/environ
    else
        ps -axEww -o pid=,command= | awk -v label="$1" \
            'index($0, "KSI_JOB" "=" label) { print "/proc/" $1 "/environ" }'
    fi
}

# ksi_kill LABEL [LEADER]
# Processes are stopped as they are found, so that none can fork or lose its parent meanwhile.
ksi_kill() {
    ksi_found=' ' ksi_before=
    [ -z "$2" ] || ksi_catch "$2"
    while [ "$ksi_found" != "$ksi_before" ]; do
        ksi_before=$ksi_found
        for ksi_path in $(ksi_labelled "$1"); do
            ksi_path=${ksi_path%/environ}
            ksi_catch "${ksi_path#/proc/}"
        done
        [ "$ksi_found" != ' ' ] || return 0
        for ksi_path in /proc/[0-9]*/stat; do
            read -r ksi_stat <"$ksi_path" && ksi_catch_kin "${ksi_stat%% *}" ${ksi_stat##*) }
        done
    done
    kill -s KILL $ksi_found
    [ "${2:-1}" = 1 ] || kill -KILL "-$2"
}

# ksi_catch_kin PID STATE PARENT GROUP SESSION
ksi_catch_kin() {
    case $ksi_found in *" $3 "* | *" $5 "*) ksi_catch "$1" ;; esac
}

ksi_catch() {
    case "$ksi_found$ksi_self " in *" $1 "*) return ;; esac
    kill -s STOP "$1"
    ksi_found="$ksi_found$1 "
}

# Process 1 takes all others with it.
if [ $$ != 1 ]; then
    trap '[ -z "$ksi_watcher" ] || wait "$ksi_watcher"; ksi_kill "$ksi_id-"' EXIT
    trap exit PIPE
fi
