#!/usr/bin/env bash
# Checks the ways of installing nerv (docs/install.md), each from outside the checkout.
#
#     tests/install.sh            the wheel; that the sdist is complete; which package `cargo install --git` takes
#     tests/install.sh extras     the wheel with each extra, which downloads over 2 GB
#     tests/install.sh sources    real installs from the sdist and from git, each of which compiles nerv
#
# It needs maturin on the PATH and the lua-filesystem package.
# After `cargo test --release`, the first two compile nothing.
set -euo pipefail
cd "$(dirname "$0")/.."
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
repository=$target/install-check.git

fail() { echo "tests/install.sh: $*" >&2; exit 1; }

# Runs a program of the prefix $1 with nothing else on the PATH, and so with no Rust.
alone() { timeout 300 env -i HOME="$scratch" PATH="$1/bin" "${@:2}"; }

# Does in an empty folder what a newcomer does first, with the nerv of the prefix $1.
use() (
    cd "$(mktemp -d -p "$scratch")"
    alone "$1" nerv new hello
    cd hello
    alone "$1" nerv train --use-cpu --threads 1 --max-iter 1 --dir run config.lua
    [ -s run/best.nerv ] || fail "the nerv in $1 saved no model"
    # A C module looks the Lua API up in the program.
    alone "$1" nerv -e "assert(require('lfs').attributes('run', 'mode') == 'directory')"
)

build_wheel() {
    maturin build --release --out "$scratch"
    wheel=$(echo "$scratch"/nerv_toolkit-*-py3-none-manylinux_*.whl)
    [ -f "$wheel" ] || fail "the wheel has no manylinux tag for every Python: $(ls "$scratch")"
}

build_sdist() {
    maturin sdist --out "$scratch"
    sdist=$(echo "$scratch"/nerv_toolkit-*.tar.gz)
}

# Commits the working tree to a repository of its own. Its path is fixed, so that cargo keeps only one clone.
commit_tree() {
    [ -d "$repository" ] || git init -q --bare "$repository"
    local git=(git --git-dir "$repository" --work-tree . -c user.name=nerv -c user.email=nerv@localhost)
    "${git[@]}" add --all
    "${git[@]}" commit -q --allow-empty -m "The working tree"
}

check_wheel() {
    build_wheel
    python3 -m venv "$scratch/env"
    alone "$scratch/env" pip install -q --no-index "$wheel"
    use "$scratch/env"
}

# The sdist must hold each file that the compiler has read for the wheel, and a manifest that fits the lock file.
check_sdist() {
    build_sdist
    mkdir "$scratch/sdist"
    tar -xzf "$sdist" -C "$scratch/sdist" --strip-components 1
    cargo tree --locked --manifest-path "$scratch/sdist/Cargo.toml" >/dev/null
    local sources file
    # Without -r, `read` joins the names in which cargo has escaped a space.
    read -a sources <"$target/release/nerv.d"
    for file in "${sources[@]:1}"; do
        [[ $file == "$target"/* || -e $scratch/sdist/${file#"$(pwd -P)"/} ]] || fail "the sdist lacks $file"
    done
}

# A stable cargo takes --dry-run only with this variable.
check_git() {
    commit_tree
    RUSTC_BOOTSTRAP=1 cargo install -Z unstable-options --dry-run \
        --locked --git "file://$repository" --root "$scratch/git"
}

check_extra() {
    local prefix=$scratch/$1 library listed
    python3 -m venv "$prefix"
    "$prefix/bin/pip" install -q "$wheel[$1]"
    listed=$(env -i "$prefix/bin/nerv" devices)
    echo "$listed"
    for library in cuBLAS NVRTC NCCL; do
        grep -q "^$library .* in $prefix/" <<<"$listed" || fail "nerv does not take the $library of the extra $1"
    done
    rm -r "$prefix"
}

check_sources() {
    build_sdist
    python3 -m venv "$scratch/env"
    "$scratch/env/bin/pip" install "$sdist"
    use "$scratch/env"
    commit_tree
    cargo install --locked --git "file://$repository" --root "$scratch/git"
    use "$scratch/git"
}

case ${1:-} in
'') check_wheel; check_sdist; check_git ;;
extras) build_wheel; check_extra cuda13; check_extra cuda12 ;;
sources) check_sources ;;
*) fail "expected extras, sources or no argument" ;;
esac
echo "All install checks have passed."
