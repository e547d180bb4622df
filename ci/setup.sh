# Sourced by ci/train and the test commands, from the root of the checkout.

venv=.venv  # a caller may choose another

# Prints the CUDA extra that suits this machine's first GPU, or nothing if it has none.
gpu_extra() {
    local driver capability
    IFS=', ' read -r driver capability < <(
        nvidia-smi --query-gpu=driver_version,compute_cap --format=csv,noheader 2>/dev/null
    ) || return 0
    [[ $driver =~ ^[0-9]+\. && $capability =~ ^[0-9]+\.[0-9]$ ]] || return 0
    # CUDA 13 needs driver 580, and has dropped the GPUs before sm_75.
    if ((${driver%%.*} >= 580 && ${capability/./} >= 75)); then echo cuda13; else echo cuda12; fi
}

# Prints the extra that the CUDA tests need: the GPU's, or else "simulator" if that can run here.
cuda_extra() {
    local extra
    extra=$(gpu_extra)
    if [ -z "$extra" ] && [ "$(uname -sm)" = "Linux x86_64" ] && command -v gcc >/dev/null; then
        extra=simulator
    fi
    echo "$extra"
}

make_venv() {
    local python
    for python in ${PYTHON:+"$PYTHON"} python3 python3.14 python3.13 python3.12 python3.11; do
        if "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            "$python" -m venv "$venv"
            return
        fi
    done
    echo "Python 3.11 or newer is needed. If it is not on PATH, set PYTHON to it." >&2
    return 1
}

# Installs the checkout into the environment with these extras, unless that was done since pyproject.toml last changed.
prepare() {
    local extra stamp
    stamp=$venv/prepared-$({ echo "$PWD $*"; cat pyproject.toml; } | cksum | tr ' ' -)
    [ -e "$stamp" ] && return
    [ -x "$venv/bin/pip" ] || make_venv
    # One at a time, CUDA last: a CUDA build of PyTorch may pin other versions of NVIDIA's packages than CuPy does.
    for extra in "$@"; do
        echo "Installing gputensor[$extra] into $venv" >&2
        "$venv/bin/python" -m pip install --quiet --disable-pip-version-check --editable ".[$extra]" >&2
    done
    touch "$stamp"
}
