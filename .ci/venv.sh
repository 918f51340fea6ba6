# Sourced by each job: enters a new virtual environment that holds torch, and removes it on exit.
venv=$(mktemp -d)
trap 'rm -rf "$venv"' EXIT
python3 -m venv "$venv"
source "$venv/bin/activate"
export OMP_NUM_THREADS=1

pip install --quiet torch==2.13.0
