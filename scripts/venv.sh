# Sourced by the other scripts: moves to the checkout and defines `prepare`.

cd "$(dirname "${BASH_SOURCE[0]}")/.."
# uv compiles nothing as it installs, so every process would compile torch and transformers anew.
unset PYTHONDONTWRITEBYTECODE
# Plain copies, as pip makes. NLTK does not read data that is hard-linked, which is uv's default.
export UV_LINK_MODE=copy

# prepare FOLDER INSTALL: activates the virtual environment in FOLDER. It first runs the function
# INSTALL there if the environment is new, or if what decides its packages has changed.
prepare() {
    local folder=$PWD/$1 install=$2 python=${PYTHON:-python3} wanted
    wanted=$(echo "$folder"; declare -f "$install"; cat pyproject.toml locks/*.txt)
    if [[ ! -x $folder/bin/python ]]; then
        if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
            echo "tokseam needs Python 3.11 or later. Set PYTHON to one." >&2
            exit 1
        fi
        "$python" -m venv "$folder"
    fi
    export VIRTUAL_ENV=$folder PATH=$folder/bin:$PATH
    if [[ ! -f $folder/installed || $(<"$folder/installed") != "$wanted" ]]; then
        echo "Installing into $1. Later runs skip this." >&2
        python -m ensurepip >/dev/null
        python -m pip install -qq --disable-pip-version-check --constraint locks/dev.txt uv
        "$install"
        echo "$wanted" >"$folder/installed"
    fi
}

# install_locked LOCK ARGUMENTS: installs packages at the versions that locks/LOCK.txt gives.
install_locked() {
    uv pip install --quiet --constraints "locks/$1.txt" --build-constraints locks/dev.txt "${@:2}"
}

install_torch() {
    # By pip, whose settings can point at a CPU build. uv then leaves the installed torch alone.
    python -m pip install -qq --disable-pip-version-check --no-deps --no-compile \
        "$(grep -o 'torch==[0-9.]*' pyproject.toml)"
}

install_for_tests() {
    install_torch
    install_locked dev --editable '.[all]' --group test --group lint
}

install_without_torch() {
    install_locked dev --editable '.[all]' --group quick --group lint
}

run_pytest() {
    python -m pytest --quiet --numprocesses auto --maxprocesses 4 --dist loadgroup "$@"
}

# The tests' tokenizers are converted by the locked transformers, for every environment.
build_zoo() {
    prepare .venv-quick install_without_torch
    export TOKSEAM_TEST_CACHE=${TOKSEAM_TEST_CACHE:-$PWD/.cache/tests}
    python -c 'from tests.support import zoo; [zoo.path(name) for name in zoo.NAMES]'
}
