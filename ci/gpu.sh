#!/usr/bin/env bash
# Usage: ci/gpu.sh [FOLDER [PYTEST ARGUMENTS...]]
#
# Tests and benchmarks a bare checkout on a real GPU, in under 8 minutes. It installs nothing and needs no
# network: only gputensor's dependencies, CuPy, SciPy and pytest, and PyTorch and JAX for the exchange tests.
# Results go to FOLDER, else $OUT, else results/. PYTHON names the interpreter, SHARDS the number of processes.
set -uo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
out=${1:-${OUT:-$root/results}}
mkdir -p "$out" && out=$(cd "$out" && pwd) || exit
shift
cd "$root"

python=${PYTHON:-python3}
shards=${SHARDS:-$(($(nproc) < 12 ? $(nproc) : 12))}  # each holds CUDA contexts, of about 1 GiB in all
export PYTHONPATH=${PYTHONPATH:+$PYTHONPATH:}$root PYTHONUNBUFFERED=1 XLA_PYTHON_CLIENT_PREALLOCATE=false
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# An interrupt first, so that pytest still reports what it has run.
limited() {
    timeout --signal=INT --kill-after=5 "$@"
}

failures=0
# Runs a command with its output in NAME.txt, and notes the outcome in the summary.
step() {
    local name=$1 start=$SECONDS outcome=passed
    shift
    "$@" >"$out/$name.txt" 2>&1
    case $? in
    0) ;;
    124 | 137) outcome="FAILED, out of time" ;;
    *) outcome=FAILED ;;
    esac
    echo "$name: $outcome, $((SECONDS - start)) s" | tee -a "$out/summary.txt"
    [ "$outcome" = passed ] || { ((++failures)) && false; }
}

describe() {
    nvidia-smi
    limited 20 "$python" -m gputensor info
    limited 10 "$python" -c 'import gputensor; gputensor.Device("cuda:0")'
}

run_tests() {
    local shard status worst=0 pids=()
    for ((shard = 0; shard < shards; shard++)); do
        # Every shard must collect the tests in one order, whatever sets they are drawn from.
        PYTHONHASHSEED=0 OPENBLAS_NUM_THREADS=1 limited 180 "$python" -m pytest -q -rfEs --tb=short -m cuda \
            -p no:cacheprovider -p ci.shard --shard="$shard/$shards" --basetemp="$scratch/$shard" \
            --continue-on-collection-errors -o faulthandler_timeout=100 "$@" >"$scratch/$shard.txt" 2>&1 &
        pids+=($!)
    done
    for shard in "${!pids[@]}"; do
        wait "${pids[shard]}"
        status=$?
        worst=$((status > worst ? status : worst))
        echo "== Shard $shard, exit status $status"
        cat "$scratch/$shard.txt"
    done
    return $worst
}

# The steps run one after another, so that nothing disturbs the benchmarks. Their limits add up to 470 s.
: >"$out/summary.txt"
step info describe || { cat "$out/info.txt"; exit 1; }
step check limited 60 "$python" -m gputensor check --device cuda:0
step tests run_tests "$@"
# Under ci/cudasim/run, which is how to try this script without a GPU, launches and bytes are counted instead.
benchmarks=("$python" -m benchmarks --quick --headline)
step benchmarks-gpu limited 95 "${benchmarks[@]}" --device cuda:0 --json "$out/benchmarks-gpu.json" \
    --without torch.compile "float32 16M" tiny host dlpack mlp
# Apart, because compiling may well use up the time.
step benchmarks-compiled limited 70 "${benchmarks[@]}" --device cuda:0 --json "$out/benchmarks-compiled.json" \
    "fused "{gelu,chain,softmax,"layer norm"}" float32 16M"
step benchmarks-cpu limited 35 "${benchmarks[@]}" --device cpu --json "$out/benchmarks-cpu.json" \
    "relu float32" "exp float32" "tiny add"

{
    grep -h -E 'DLPack|FAILED' "$out/check.txt"
    grep -E '^(FAILED|ERROR) ' "$out/tests.txt" | cut -c1-200 | sort -u | head -n 40
    grep -E ' in [0-9.]+s' "$out/tests.txt" | grep -oE '[0-9]+ (passed|failed|skipped|error)' |
        awk '{ total[$2] += $1 } END { for (kind in total) print "CUDA tests: " total[kind], kind }'
} | tee -a "$out/summary.txt"
echo "The results are in $out"
((failures == 0))
