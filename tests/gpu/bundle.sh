#!/usr/bin/env bash
# Gathers what check.sh needs besides the source tree: the program, PTB's training text and a part of AN4.
# Then, on the machine with the GPU: tests/gpu/check.sh FOLDER/nerv python3 FOLDER
set -euo pipefail
(($# == 3)) || { echo "usage: $0 NERV DATA FOLDER" >&2 && exit 2; }
nerv=$(command -v "$1") || { echo "$1 is not a program" >&2 && exit 2; }
data=$2 bundle=$3
# The source tree has to fit beside it in 64 MiB.
MOST_MIB=52

mkdir -p "$bundle"/{ptb,an4/{audio,train,dev}}
strip -o "$bundle/nerv" "$nerv"
install -m 644 "$data"/ptb/{ptb.train.txt,vocab} "$bundle/ptb"
for set in train dev; do
    # Every fourth utterance, which keeps all the speakers.
    for file in wav.scp text utt2spk; do awk 'NR % 4 == 1' "$data/an4/$set/$file" >"$bundle/an4/$set/$file"; done
    while read -r _ path; do
        install -m 644 "$data/an4/$set/$path" "$bundle/an4/$set/$path"
    done <"$bundle/an4/$set/wav.scp"
done

size=$(du -s --apparent-size --block-size=1M "$bundle" | cut -f 1)
echo "$bundle holds $size MiB"
((size <= MOST_MIB)) || { echo "that is more than $MOST_MIB MiB" >&2 && exit 1; }
