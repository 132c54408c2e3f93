# Sourced by the other scripts. The tools that they install live outside the checkout.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

cache="${XDG_CACHE_HOME:-$HOME/.cache}/lake-build"
export CARGO_TARGET_DIR="${CARGO_TARGET_DIR:-$PWD/target}"
export PATH="$cache/tools/bin:$PATH"
export PYTHONDONTWRITEBYTECODE=1

# Puts a Python with the pinned packages first on the PATH.
need_python() {
    if ! cmp -s .ci/requirements.txt "$cache/venv/requirements.txt"; then
        python3 -m venv --clear "$cache/venv"
        "$cache/venv/bin/pip" install --quiet --requirement .ci/requirements.txt
        cp .ci/requirements.txt "$cache/venv/"
    fi
    export PATH="$cache/venv/bin:$PATH"
}

need_agent_spec() {
    if [[ "$(agent-spec --version 2>/dev/null)" != "agent-spec 1.4.0" ]]; then
        CARGO_TARGET_DIR="$cache/tools/target" cargo install --debug --locked --force --root "$cache/tools" agent-spec@1.4.0
    fi
}
