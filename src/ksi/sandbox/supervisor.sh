# Read by the one `sh` of a sandbox, ahead of the requests of channel.py. It needs only a POSIX
# shell and `cat`, and keeps no file that a command could remove.
#
# Descriptors: 3 and 4 lead to the host, 6 comes from it, 5 is a job's standard error.
exec 3>&1 4>&2 6<&0 2>/dev/null

# Searching the path and loading a locale cost as much as the small programs here do.
hash cat setsid
ksi_lang=$LANG
unset LANG

ksi_shell=$(command -v bash || command -v sh)
if command -v setsid >/dev/null; then
    ksi_detached() { setsid "$@"; }
elif command -v perl >/dev/null; then
    ksi_detached() { perl -e 'setpgrp; exec @ARGV' "$@"; }
else
    ksi_detached() { "$@"; }
fi

# ksi_job TOKEN NUMBER SCRIPT INPUT
# The job runs in the foreground, because a shell makes background jobs ignore SIGINT.
ksi_job() {
    ksi_token=$1 ksi_label=$ksi_id-$2.
    ksi_mark open >&3
    { ksi_work "$3" "$4" | ksi_relay >&3; } 5>&1 | ksi_relay >&4
    ksi_mark idle >&3
    ksi_mark idle >&4
}

ksi_mark() {
    printf '%s%4s' "$ksi_token" "$1"
}

ksi_work() {
    trap : HUP INT TERM
    if [ -n "$2" ]; then printf "$2" | ksi_start "$1"; else ksi_start "$1" </dev/null; fi
    ksi_status=$?
    # The job may have left a full pipe in non-blocking mode.
    ksi_mark $ksi_status || { sleep 1; ksi_mark $ksi_status; }
    ksi_mark $ksi_status >&5 || { sleep 1; ksi_mark $ksi_status >&5; }
}

ksi_start() {
    export KSI_JOB="$ksi_label"
    ksi_detached sh -c 'exec 2>&5 5>&-; echo $$; echo $$ >&2; [ -z "$2" ] || export LANG="$2"
'"$1" sh "$ksi_shell" "$ksi_lang" 3>&- 4>&- 6<&-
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

ksi_labelled() {
    if [ -d /proc/self ]; then
        grep -z -l -F "KSI_JOB=$1" /proc/[0-9]*/environ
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
    [ -z "$2" ] || kill -KILL "-$2"
    kill -s KILL $ksi_found
}

# ksi_catch_kin PID STATE PARENT GROUP SESSION
ksi_catch_kin() {
    case $ksi_found in *" $3 "* | *" $5 "*) ksi_catch "$1" ;; esac
}

ksi_catch() {
    case $ksi_found in *" $1 "*) return ;; esac
    kill -s STOP "$1"
    ksi_found="$ksi_found$1 "
}

# Process 1 takes all others with it.
if [ $$ != 1 ]; then
    trap 'ksi_kill "$ksi_id-"' EXIT
    trap exit HUP PIPE TERM
fi
