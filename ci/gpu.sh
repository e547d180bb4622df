#!/usr/bin/env bash
# Usage: ci/gpu.sh [STAGE...] [FOLDER [PYTEST ARGUMENTS...]]
#
# Tests and benchmarks a bare checkout on a real GPU, installing nothing and with no network. The stages are test,
# speed, sanitize and extra, the most valuable first. Each ends within 8 minutes, and with none named all run.
# Results go to FOLDER, else $OUT, else results/, as they come. PYTHON names the interpreter, SHARDS the number of
# test processes, and STEPS the only steps to run. See docs/testing.md.
set -uo pipefail

all_stages=(test speed sanitize extra)
stages=()
while [[ $# -gt 0 && " ${all_stages[*]} " == *" $1 "* ]]; do
    stages+=("$1")
    shift
done
if [[ ${1:-} == -* ]]; then
    sed -n '2,7s/^# \?//p' "$0" >&2
    exit 2
fi

root=$(cd "$(dirname "$0")/.." && pwd)
out=${1:-${OUT:-$root/results}}
mkdir -p "$out" && out=$(cd "$out" && pwd) || exit
selection=("${@:2}")
cd "$root" || exit
if ((${#stages[@]} == 0)); then
    stages=("${all_stages[@]}")
    [ -n "${STEPS:-}" ] || rm -f "$out"/{summary.txt,benchmarks.json,test.txt,speed.txt,sanitize.txt,extra.txt}
fi

python=${PYTHON:-python3}
shards=${SHARDS:-$(($(nproc) < 12 ? $(nproc) : 12))}  # each holds CUDA contexts, of about 1 GiB in all
export PYTHONPATH=${PYTHONPATH:+$PYTHONPATH:}$root PYTHONUNBUFFERED=1 XLA_PYTHON_CLIENT_PREALLOCATE=false
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
# `timeout` puts each command in a process group of its own, which Ctrl-C does not reach.
trap 'kill -INT $(cat "$scratch"/running.* 2>/dev/null) 2>/dev/null; touch "$scratch/stop"; exit 130' INT TERM

SKIPPED=77 LATE=124
GRACE=5  # seconds from the interrupt that lets a command report, to its end

# Runs a command until the step's time is up.
limited() {
    local left=$((deadline - GRACE - SECONDS)) status
    [[ $left -gt 0 && -d $scratch && ! -e $scratch/stop ]] || return $LATE
    timeout --signal=INT --kill-after=$GRACE $left "$@" &
    echo $! >"$scratch/running.$!"
    wait $!
    status=$?
    rm -f "$scratch/running.$!"
    return $((status == 137 && SECONDS >= deadline - GRACE ? LATE : status))
}

# Adds its input to the step's line in the summary.
remark() {
    cat >>"$scratch/remarks"
}

skip() {
    echo "$1" | remark
    return $SKIPPED
}

# Usage: step NAME SECONDS COMMAND...    It may also use the time that the stage's earlier steps have left.
failures=0 taken=0
step() {
    local name=$1 start=$SECONDS outcome
    deadline=$((deadline + $2))
    shift 2
    [[ -z ${STEPS:-} || " $STEPS " == *" $name "* ]] || return 0
    ((++taken))
    : >"$scratch/remarks"
    echo "== $name" >>"$out/$stage.txt"
    "$@" >>"$out/$stage.txt" 2>&1
    case $? in
    0) outcome=passed ;;
    "$SKIPPED") outcome=skipped ;;
    "$LATE") outcome="FAILED, out of time" ;;
    *) outcome=FAILED ;;
    esac
    [[ $outcome != FAILED* ]] || ((++failures))
    {
        echo "$stage, $name: $outcome, $((SECONDS - start)) s${CUDASIM:+, on the simulator}"
        sed 's/^/    /' "$scratch/remarks"
    } | tee -a "$out/summary.txt"
}

# Runs a command, and repeats the lines of its output that match a pattern in the summary.
quoting() {
    local status written
    written=$(wc -c <"$out/$stage.txt")
    "${@:2}"  # through no pipe, which a stray child could hold open
    status=$?
    tail -c +$((written + 1)) "$out/$stage.txt" | grep -E "$1" | head -n 20 | cut -c1-200 | remark
    return $status
}

# Skips a command unless these Python packages are installed.
needing() {
    local package
    for package in $1; do
        "$python" -c "import importlib.util as u, sys; sys.exit(not u.find_spec('$package'))" ||
            { skip "$package is not installed"; return; }
    done
    "${@:2}"
}

card() {
    command -v nvidia-smi >/dev/null || { skip "there is no nvidia-smi"; return; }
    limited nvidia-smi && quoting . limited nvidia-smi --query-gpu=name,driver_version --format=csv,noheader
}

# One share of the tests, in a new process whenever a crash, a hang or a fault on the GPU has ended the last.
shard() {
    local journal=$journals/$1 started=0 before status worst=0
    : >"$journal"
    while :; do
        # Every shard must collect the tests in one order, whatever sets they are drawn from.
        PYTHONHASHSEED=0 OPENBLAS_NUM_THREADS=1 limited "${checker[@]}" "$python" -m pytest -q --no-summary \
            --tb=short -p no:cacheprovider -p ci.shard --shard="$1/$shards" --journal="$journal" \
            --basetemp="$journal.tmp" --continue-on-collection-errors "${@:2}"
        status=$?
        ((status == 0 || status == 5)) || worst=$status  # 5 is a share with no tests
        before=$started started=$(grep -c '^started' "$journal")
        ((status != 0 && status != LATE && started > before)) || return $worst
        (($(grep '^waiting' "$journal" | sort -u | wc -l) > started)) || return $worst
    done
}

checker=()
tests() {
    local index status worst=0 pids=() journals
    journals=$(mktemp -d -p "$scratch")
    for ((index = 0; index < shards; index++)); do
        shard $index "$@" "${selection[@]}" &
        pids+=($!)
    done
    for index in "${pids[@]}"; do
        wait "$index"
        status=$?
        ((status == 0 || worst == LATE)) || worst=$status
    done
    "$python" -m ci.shard "$journals"/*[0-9] | remark || ((worst)) || worst=1
    return $worst
}

sanitized() {
    local tool=$1 blind=0 checker
    command -v compute-sanitizer >/dev/null || { skip "there is no compute-sanitizer"; return; }
    [ -z "${CUDASIM:-}" ] || { skip "compute-sanitizer cannot see the simulator"; return; }
    # Only our kernels are checked. Tests provoke CUDA's errors on purpose, such as running out of memory.
    checker=(compute-sanitizer --tool "$tool" --kernel-name kns=gt_ --report-api-errors no --print-limit 20
        --error-exitcode 1 --launch-timeout 0 --max-connections $((4 * shards)))
    [ "$tool" != memcheck ] || checker+=(--padding 256)  # or an overrun could land in the next array
    limited "${checker[@]}" "$python" ci/planted.py "$tool" >"$scratch/planted" 2>&1
    if grep -q 'Device not supported' "$scratch/planted"; then
        skip "compute-sanitizer does not support this device"
        return
    elif ! grep -q '^=====.*gt_planted' "$scratch/planted"; then
        cat "$scratch/planted"
        echo "it did not report a planted fault" | remark
        blind=1
    fi
    # Its reports are read too, since a warning or a run that is cut short may leave no trace in its exit status.
    quoting '^=+ (Invalid|.*Race reported)' tests -m "kernels and cuda and not simulator" "${@:2}" || return
    ! grep -q '^=====' "$scratch/remarks" && ((!blind))
}

# Each step is a process of its own, so that a peer which hangs or ruins the context costs only that step.
bench() {
    local status
    quoting '^(FAILED|WRONG|Skipped|Peers that)' limited "$python" -m benchmarks --quick --device cuda:0 \
        --json "$out/benchmarks.json" --append "$@"
    status=$?
    ((status)) || ! grep -q '^Skipped' "$scratch/remarks" || return $SKIPPED
    return $status
}

# In each stage the seconds add up to 470.
stage_test() {
    step card 15 card
    step info 45 limited "$python" -m gputensor info
    step check 50 quoting 'DLPack|FAILED|skipped ' limited "$python" -m gputensor check --device cuda:0
    step train 40 needing "sklearn rich" quoting 'Accuracy|DLPack' \
        limited "$python" examples/train_digits.py --device cuda:0
    # With no peer to wait for, so that there are figures even if no other stage is ever run.
    step generate 50 bench --alone "relu float32 16M" "exp float32 16M" "mlp training step" "GPT-2 with random"
    step tests 270 tests -m cuda
}

stage_speed() {
    step mlp 90 bench "mlp training step"
    step kernels 90 bench "relu float32 16M" "exp float32 16M" "fused "{gelu,chain,softmax,"layer norm"}" float32 16M"
    step gpt2 180 bench "GPT-2 with random"
    step traffic 110 bench traffic
}

stage_sanitize() {
    step memcheck 235 sanitized memcheck --unpooled --patience=200
    step racecheck 235 sanitized racecheck --patience=200
}

stage_extra() {
    step tf32 220 bench TF32
    step fused 130 bench "fused "{"gelu tanh",cross-entropy,adam}" float32 16M" \
        "fused "{gelu,"gelu tanh",chain,softmax,cross-entropy,stencil}" gradient float32 16M"
    step overheads 40 bench tiny host dlpack
    step registers 80 limited "$python" -m benchmarks.registers
}

for stage in "${stages[@]}"; do
    deadline=$SECONDS
    "stage_$stage"
done
((taken)) || { echo "These stages have no step named $STEPS" >&2; exit 2; }
echo "The results are in $out"
((failures == 0))
