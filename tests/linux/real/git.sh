#!/bin/sh
# Commits a copy of the folder $1, changes it, packs it and checks it.
set -eu
repository=$(mktemp -d)
trap 'rm -rf "$repository"' EXIT
cd "$repository"
export GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_NOSYSTEM=1

git init -q -b main
git config core.fsync none
git config user.name test
git config user.email test@example.invalid
cp -R "$1" files
git add . && git commit -qm first
find files -name '*.h' -exec sed -i 's/size/length/' {} +
git commit -qam second
git repack -adq --threads=2
git fsck --strict
git diff --stat --patience HEAD~1
git rev-parse 'HEAD^{tree}'
