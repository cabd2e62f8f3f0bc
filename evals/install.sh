#!/bin/sh
# install.sh REQUIREMENT: puts Lazarus in /installed-agent/venv. The image's PATH and Pythons stay as they are.
# If REQUIREMENT is a folder of wheels, no network is used.
set -eu
umask 022
mkdir -p /installed-agent
cd /installed-agent

if [ -d "$1" ]; then
    export UV_OFFLINE=1
    set -- "$1"/lazarus-*.whl --no-index --find-links "$1"
    if ! uv=$(command -v uv); then
        python3 -m zipfile --extract "$4"/uv-*.whl uv
        uv=$(echo "$PWD"/uv/*/scripts/uv)
        chmod +x "$uv"
    fi
elif ! uv=$(command -v uv); then
    uv=$PWD/uv/bin/uv
    if ! python3 -m pip install --quiet --no-cache-dir --only-binary :all: --target uv uv; then
        curl --fail --silent --show-error --location --output get-uv.sh https://astral.sh/uv/install.sh
        UV_UNMANAGED_INSTALL=$PWD/uv/bin sh get-uv.sh
    fi
fi

# If the image has no recent Python, uv fetches one. Under root's home the task's user could not read it.
export UV_PYTHON_INSTALL_DIR="$PWD/python" UV_NO_CACHE=1
"$uv" venv --quiet --no-project --python '>=3.11' venv
"$uv" pip install --quiet --python venv/bin/python "$@"
venv/bin/lazarus --version
