#!/usr/bin/env bash
# Installs a separate Python for dpgrade. The image's is too old, and Gradescope's harness needs it.
set -euo pipefail
umask 022
root=$(realpath "${AUTOGRADER_ROOT:-/autograder}")
cd "$root/source"

python3 -m pip --version || { apt-get update && apt-get install -y python3-pip; }
installer=$(mktemp -d)
trap 'rm -rf "$installer"' EXIT
python3 -m pip install --quiet --no-cache-dir --target "$installer" uv

# uv downloads that version of Python, unless the image has it. A cache would keep a second copy of dpgrade.
export UV_PYTHON_INSTALL_DIR="$root/python" UV_NO_CACHE=1
"$installer/bin/uv" venv --clear --no-project --python "$(cat python-version)" "$root/environment"
"$installer/bin/uv" pip install --compile-bytecode --python "$root/environment" --requirement requirements.txt
"$root/environment/bin/python" -I -c "import grader.apps.gradescope.runner, pyseccomp"
