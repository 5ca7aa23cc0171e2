# What KSI does to /app in the agent's container. It runs in any POSIX shell.
set -eu
cd /app

# Git reads no settings but the ones below.
unset $(env | sed -n 's/^\(GIT_[A-Z0-9_]*\)=.*/\1/p') XDG_CONFIG_HOME
export HOME=/nonexistent GIT_CONFIG_NOSYSTEM=1 GIT_NO_REPLACE_OBJECTS=1

# A second repository holds the starting state, so the agent is free to do anything with /app/.git.
start=/var/tmp/.ksi-start

own_git() {
    git --git-dir=.git --work-tree=. -c core.hooksPath=/dev/null "$@"
}

start_git() {
    git --git-dir="$start" --work-tree=. "$@"
}

# Replaces this folder's .git with one into which only HEAD and its ancestors were copied.
# Building anew is surer than pruning: nothing survives by being overlooked.
keep_only_the_past() {
    new=.ksi-git
    head=$(own_git rev-parse --verify --quiet HEAD) || { rm -rf .git; return; }
    git init -q --template= $new
    echo "$head" | own_git pack-objects -q --revs --window=0 --delta-base-offset \
        "$PWD/$new/.git/objects/pack/pack" >/dev/null
    if [ -f "$(own_git rev-parse --git-path shallow)" ]; then
        own_git rev-list --max-parents=0 HEAD >$new/.git/shallow
    fi
    rm -rf .git
    mv $new/.git .git
    rmdir $new
    own_git update-ref HEAD "$head"
    own_git read-tree HEAD
}

# The build may have left files that the commit lacks. Grading has them too, so they are no change.
record_start() {
    git init -q --bare --template= $start
    ln .git/objects/pack/* $start/objects/pack || cp .git/objects/pack/* $start/objects/pack
    mkdir $start/info
    echo '* -text -ident !eol !filter !diff !working-tree-encoding' >$start/info/attributes
    # What is ignored now stays out of the patch, whatever becomes of .gitignore.
    own_git status --porcelain -z --ignored=matching --ignore-submodules | tr '\0' '\n' |
        sed -n 's/[][*?\\]/\\&/g; s|^!! |/|p' >$start/info/exclude
    start_git read-tree "$(own_git rev-parse HEAD)"
    start_git add -A
    start_git update-ref refs/start "$(start_git write-tree)"
}

# prepare BASE_COMMIT COMMAND_THAT_SEEDS_TESTS
prepare() {
    # In a new container every file looks changed, and the reset would write each one again.
    own_git update-index -q --refresh >/dev/null || :
    own_git reset -q --hard "$1"
    (eval "$2")
    # Inner repositories come first, since a submodule's objects lie in the outer one.
    find . -name .git -prune | awk '{ print length, $0 }' | sort -rn | while read -r _ path; do
        cd "/app/${path%.git}"
        keep_only_the_past
    done
    cd /app
    record_start
}

# capture PATCH_FILE
capture() {
    # Git would take a folder with a .git of its own for a submodule, and skip its files.
    find . -mindepth 2 -name .git -prune -exec rm -rf {} +
    start_git add -A
    start_git diff-index --cached --patch --ignore-submodules refs/start >"$1"
}
