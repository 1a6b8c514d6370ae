#!/usr/bin/env bash
# Checks a built nerv on GPU 0: results, training, memory safety and speed (docs/gpu.md).
# It needs no network and no Rust. The most telling steps come first, and a failure stops none of the others.
set -uo pipefail

usage() {
    (($# == 0)) || echo "$1" >&2
    cat >&2 <<END
usage: $0 [OPTION...] NERV PYTHON DATA [WORKLOAD=RATIO...]
PYTHON has PyTorch, and DATA holds the folders ptb and an4. The ratios to PyTorch's speed replace the usual targets.
  --report FILE        where the report goes (gpu-report.txt)
  --sanitizer PROGRAM  NVIDIA's compute-sanitizer (from PATH, or from CUDA_HOME)
  --seconds N          the time limit ($USUAL_SECONDS)
  --small              a few small cases of each kind, and no timing, for which PYTHON needs no PyTorch
END
    exit 2
}

# This leaves time to kill the last step and to end the report within ten minutes.
USUAL_SECONDS=580
report=gpu-report.txt sanitizer=compute-sanitizer limit=$USUAL_SECONDS small=
options=$(getopt -n "$0" -o '' -l report:,sanitizer:,seconds:,small -- "$@") || usage
eval set -- "$options"
while [[ $1 != -- ]]; do
    case $1 in
        --report) report=$2 && shift ;;
        --sanitizer) sanitizer=$2 && shift ;;
        --seconds) limit=$2 && shift ;;
        --small) small=1 ;;
    esac
    shift
done
shift
(($# >= 3)) || usage
[[ $limit =~ ^[1-9][0-9]*$ ]] || usage "--seconds needs a whole number above 0, not $limit"
targets=("${@:4}")
((${#targets[@]})) ||
    targets=(seed_lm=3 speech_lstmp=3 small_lm=1.2 blstm_ctc=1.2 speech_dnn=0.95 transformer_lm=0.95)
for target in "${targets[@]}"; do
    [[ $target =~ ^[a-z_]+=[0-9.]+$ ]] || usage "$target is not of the form WORKLOAD=RATIO"
done

# Links are kept, as a virtual environment's Python is one.
program() { realpath --no-symlinks "$(command -v "$1")" 2>/dev/null; }
nerv=$(program "$1") || usage "$1 is not a program"
python=$(program "$2") || python=$2
sanitizer=$(PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin program "$sanitizer")
data=$(realpath --canonicalize-missing "$3")
report=$(realpath "$report") && : >"$report" || usage "the report cannot be written"

cd "$(dirname "$0")/../.." || exit 2
source tests/gpu/steps.sh
export NERV_DATA=$data NERV_PYTHON=$python NERV_CACHE=$work/cache
unset RECORD NVIDIA_TF32_OVERRIDE
# PyTorch's wheels bring cuBLAS and NVRTC.
if wheels=$("$python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))' 2>/dev/null); then
    export PYTHONPATH=${PYTHONPATH:+$PYTHONPATH:}$wheels
fi
gpu=("$nerv" --select-gpu=0 --threads=2)
training=(tests/gpu/training.sh "$nerv" "$data" "$work" "${small:+small}")

check_results() {
    local name workloads=("${targets[@]%=*}" tdnn_ctc mnist_cnn)
    [[ -z $small ]] || workloads=(tiny_rnn)
    for name in matrix networks sequences; do
        side_by_side step "conformance/$name.lua" "${gpu[@]}" "tests/conformance/$name.lua"
    done
    side_by_side step "nerv train, with a kill and a resume" "${training[@]}" resume
    side_by_side step "an epoch of the speech recogniser" "${training[@]}" recogniser
    side_by_side step "large products with --tf32" "${gpu[@]}" --tf32 tests/gpu/large.lua tf32
    [[ -n $small ]] || side_by_side step "large matrices" "${gpu[@]}" tests/gpu/large.lua
    for name in $(printf '%s\n' "${workloads[@]}" | awk '!seen[$0]++'); do
        side_by_side step "$name: twice, with --tf32, and on the CPU" "${training[@]}" benchmark "$name"
    done
}

# sanitize TOOL ARGUMENTS...: a run that is out of time is no pass, but it fails only if it had found something.
sanitize() {
    local name="$1: ${*:2}" log status
    run_logged "$sanitizer" --tool "$1" --error-exitcode 9 --report-api-errors no "${gpu[@]}" "${@:2}"
    if grep -qE '^========= +(at |.*Race reported)' "$log"; then
        failed "$name" "the sanitizer found a fault" "$log"
    elif ((status == OUT_OF_TIME)) && ! grep -q "$FAILED_CAPTURE" "$log"; then
        say "no result  $name: out of time"
    elif ((status == 0)) && ! grep -q '^========= .*SUMMARY' "$log"; then
        failed "$name" "the sanitizer gave no summary" "$log"
    elif judge "$name" "$status" "$log"; then
        touch "$work/sanitized"
    fi
}

check_memory() {
    local tool script
    if [[ -z $sanitizer ]]; then
        failed compute-sanitizer "not found. It comes with the CUDA toolkit, or from \`micromamba create -p DIR \
-c conda-forge cuda-sanitizer-api\`. Put it on PATH, or give --sanitizer PROGRAM."
        return
    fi
    # The kernels are in the cache by now. The shortest runs come first, so that some finish even on few cores.
    side_by_side sanitize memcheck tests/conformance/matrix.lua
    for tool in memcheck racecheck synccheck; do
        [[ -z $small ]] || break
        for script in networks sequences; do side_by_side sanitize $tool tests/conformance/$script.lua; done
        side_by_side sanitize $tool tests/gpu/large.lua
        side_by_side sanitize $tool --tf32 benches/sequence_workloads.lua transformer_lm - 1 0
    done
    wait
    [[ -e $work/sanitized ]] || failed compute-sanitizer "no run finished cleanly"
}

check_other_scripts() {
    local script option networks
    # speech.lua needs data that would not fit beside the rest.
    for script in $(grep -lx 'check.done()' tests/{conformance,lua}/*.lua |
        grep -vE 'conformance/(matrix|networks|sequences|speech).lua'); do
        # Each random network needs kernels of its own, so there are fewer of them than on the CPU.
        networks=()
        [[ $script != *gradients.lua ]] || networks=(12)
        side_by_side step "${script#tests/}" "${gpu[@]}" "$script" "${networks[@]}"
    done
    for option in --no-optimize --small-products=cublas; do
        side_by_side step "conformance/networks.lua $option" "${gpu[@]}" "$option" tests/conformance/networks.lua
    done
}

# check_speed PRECISION: nothing else runs meanwhile.
check_speed() {
    local log status
    run_logged "$python" -c 'import torch; assert torch.cuda.is_available(), "PyTorch sees no GPU"'
    if ((status != 0 && status != OUT_OF_TIME)); then
        failed "speed in $1" "$python needs PyTorch for CUDA, as from \`pip install torch\`" "$log"
        return
    fi
    shown=1 step "speed in $1" "$python" benches/compare.py --device cuda --precision "$1" --runs 1 \
        --nerv "$nerv" --python "$python" --data "$data/ptb" "${targets[@]/#/--require=}"
}

check_machine() {
    shown=1 step "the devices" "$nerv" devices
    shown=1 step "GPU 0 opens" "${gpu[@]}" -v -e 'assert(nerv.CuMatrixFloat(1, 1)[0][0] == 0)'
}

stage "The machine" 20 check_machine
stage "Results and training" 150 check_results
stage "compute-sanitizer" 90 check_memory
if [[ -n $small ]]; then
    say "This was a small run, with tiny models. It left out the comparison with PyTorch and every speed target,"
    say "all benchmarks but tiny_rnn, most Lua test scripts, the large matrices in f32, and all sanitizer runs but one."
else
    stage "The other Lua test scripts" 80 check_other_scripts
    stage "Speed against PyTorch in f32" 170 check_speed f32
    stage "Speed against PyTorch in TF32" $USUAL_SECONDS check_speed tf32
fi
conclude
