# Sourced by the other scripts. The tools that they install live outside the checkout.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

cache="${XDG_CACHE_HOME:-$HOME/.cache}/lake-build"
export CARGO_TARGET_DIR="${CARGO_TARGET_DIR:-$PWD/target}"
export PATH="$cache/tools/bin:$PATH"
export PYTHONDONTWRITEBYTECODE=1 PYTHONPATH="$PWD/tests/harness:$PWD/packages/python"

# Puts a Python with the pinned packages first on the PATH.
need_python() {
    if ! cmp -s .ci/requirements.txt "$cache/venv/requirements.txt"; then
        python3 -m venv --clear "$cache/venv"
        "$cache/venv/bin/pip" install --quiet --requirement .ci/requirements.txt
        cp .ci/requirements.txt "$cache/venv/"
    fi
    export PATH="$cache/venv/bin:$PATH"
}

# Puts MinIO and PostgreSQL on the PATH, from conda-forge unless they are there already.
need_servers() {
    command -v minio >/dev/null && command -v initdb >/dev/null && return
    local prefix="$cache/servers"
    # PostgreSQL will not run as root, and the user that it runs as instead cannot read root's home.
    [[ "$EUID" != 0 ]] || prefix=/var/cache/lake-build/servers
    if [[ ! -x "$prefix/bin/minio" || ! -x "$prefix/bin/initdb" ]]; then
        micromamba create --yes --quiet --prefix "$prefix" --channel conda-forge minio-server postgresql
    fi
    export PATH="$PATH:$prefix/bin"
}

# Puts Azurite, Microsoft's emulator of Azure's storage, on the PATH. Later releases need a newer Node.js than Debian has.
need_azurite() {
    export PATH="$PATH:$cache/azurite/node_modules/.bin"
    command -v azurite-blob >/dev/null && return
    need_debian npm
    npm install --silent --no-audit --no-fund --ignore-scripts --prefix "$cache/azurite" azurite@3.35.0
}

# Installs the compiler and the linter of the Node package in its folder.
need_node_tools() {
    need_debian npm
    [[ -x packages/node/node_modules/.bin/eslint ]] ||
        npm install --silent --no-audit --no-fund --ignore-scripts --no-package-lock --prefix packages/node
}

# Puts the program $1 on the PATH, from its Debian package and any further ones unless it is there already.
need_debian() {
    export PATH="$PATH:/usr/sbin"
    command -v "$1" >/dev/null && return
    local install="apt-get update -qq && apt-get install -qq --yes --no-install-recommends $*"
    if [[ "$EUID" == 0 ]]; then DEBIAN_FRONTEND=noninteractive sh -c "$install"; else sudo sh -c "$install"; fi
}

# Puts actionlint on the PATH, from conda-forge unless it is there already.
need_actionlint() {
    export PATH="$PATH:$cache/actionlint/bin"
    command -v actionlint >/dev/null || micromamba create --yes --quiet --prefix "$cache/actionlint" --channel conda-forge actionlint
}

# Builds the debug binary, unless LAKE_BIN names one already.
need_binary() {
    [[ -z "${LAKE_BIN:-}" ]] || return 0
    cargo build --locked
    export LAKE_BIN="$CARGO_TARGET_DIR/debug/lake"
}

need_agent_spec() {
    if [[ "$(agent-spec --version 2>/dev/null)" != "agent-spec 1.4.0" ]]; then
        CARGO_TARGET_DIR="$cache/tools/target" cargo install --debug --locked --force --root "$cache/tools" agent-spec@1.4.0
    fi
}

# This version reads the JSON of Rust 1.95's rustdoc.
need_semver_checks() {
    if [[ "$(cargo-semver-checks --version 2>/dev/null)" != *" 0.51.0" ]]; then
        CARGO_TARGET_DIR="$cache/tools/target" cargo install --debug --locked --force --root "$cache/tools" \
            --config profile.dev.debug=0 cargo-semver-checks@0.51.0
    fi
}
