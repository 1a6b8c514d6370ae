#!/usr/bin/env bash
# The steps of check.sh that train several times and compare the runs. It starts in the project's folder.
# usage: training.sh NERV DATA WORK small|'' resume|recogniser|benchmark [WORKLOAD]
# Standard error is never redirected, as check.sh looks there for a failed capture.
set -euo pipefail
nerv=$1 data=$2 small=$4
work=$(mktemp -d -p "$3")
gpu=("$nerv" --select-gpu=0 --threads=2)
cpu=("$nerv" --use-cpu --threads=2)

# agree TOLERANCE FILE FILE
agree() { (cd "$work" && "${cpu[@]}" "$OLDPWD/tests/gpu/agree.lua" "$@"); }

resume() {
    local size=(--sequences 200 --hidden 48) status=0
    [[ -z $small ]] || size=(--dropout 0 --sequences 12 --hidden 4)
    local hook="function nerv.Trainer:mini_batch_preprocess(count)
        if os.getenv('KILL') and self.epoch == 2 and count == 3 then os.execute('kill -KILL \$PPID') end
    end"
    local job=(--keep-momentum --save-every=0 "${size[@]}" tests/training/sequences.lua "$hook")
    "${cpu[@]}" train --dir "$work/cpu" "${job[@]}"
    "${gpu[@]}" train --dir "$work/unbroken" "${job[@]}"
    KILL=1 "${gpu[@]}" train --dir "$work/killed" "${job[@]}" || status=$?
    ((status == 137)) || { echo "the run that was to be killed ended with status $status" && exit 1; }
    "${gpu[@]}" train --resume "$work/killed"
    agree 1e-3 {cpu,unbroken}/metrics.jsonl
    agree 0 {unbroken,killed}/metrics.jsonl
}

recogniser() {
    local corpus=$data/an4 size=() set file
    if [[ -n $small ]]; then
        corpus=$work/an4 size=(--depth 1 --width 8 --batch-frames 256)
        mkdir -p "$corpus"/{train,dev}
        ln -s "$data/an4/audio" "$corpus/audio"
        for set in train dev; do
            for file in wav.scp text utt2spk; do head -n 3 "$data/an4/train/$file" >"$corpus/$set/$file"; done
        done
    fi
    local job=(--max-iter 1 "${size[@]}" examples/asr/config.lua "$corpus")
    "${gpu[@]}" train --dir "$work/gpu" "${job[@]}"
    "${cpu[@]}" train --dir "$work/cpu" "${job[@]}"
    # AdamW amplifies rounding where a gradient is near 0.
    agree 1e-2 {cpu,gpu}/metrics.jsonl
}

# Seven mini-batches reach the replay of graphs, and rounding has not yet driven the devices apart.
benchmark() {
    local script=benches/workloads.lua
    grep -q "^function workloads\.$1()" $script || script=benches/sequence_workloads.lua
    local job=("$script" "$1" "$data/ptb" 4 3)
    "${gpu[@]}" "${job[@]}" >"$work/gpu"
    "${gpu[@]}" "${job[@]}" >"$work/again"
    "${gpu[@]}" --tf32 "${job[@]}" >"$work/tf32"
    "${cpu[@]}" "${job[@]}" >"$work/cpu"
    local status=0
    agree 2e-3 cpu gpu || status=1
    agree 0 gpu again || status=1
    agree 2e-2 cpu tf32 || status=1
    return $status
}

"${@:5}"
