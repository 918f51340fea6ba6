# Sourced by each job, in the repository's root. All that it makes is in $scratch, which is removed on exit.
scratch=$(mktemp -d)
trap 'wait; rm -rf "$scratch"' EXIT
export OMP_NUM_THREADS=1
# Most of torch's modules are never imported, and compiling them all takes as long as unpacking them.
export PIP_QUIET=1 PIP_COMPILE=0

# Enter a new virtual environment, of the Python version given or else the project's.
enter_venv() {
    local version=${1:-$(cat .python-version)}
    # pyenv's shims would otherwise offer only the version in .python-version.
    PYENV_VERSION=$version "python$version" -m venv "$scratch/$version"
    source "$scratch/$version/bin/activate"
}
