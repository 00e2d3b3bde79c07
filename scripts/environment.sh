# Sourced from the top of the checkout. Sets $python, and makes torch_braid importable.
python=${BRAID_PYTHON:-$PWD/.venv/bin/python}
export PATH=$PWD/.venv/bin:$PATH PYTHONPATH=$PWD/python${PYTHONPATH:+:$PYTHONPATH}
