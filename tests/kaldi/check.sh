#!/usr/bin/env bash
# Checks nerv against the real Kaldi, whose programs must be on the PATH.
# Usage: tests/kaldi/check.sh NERV DATA
#
# Kaldi reads our archives, runs a model that we trained and decodes our log-likelihoods. The nnet1 samples are also
# made anew with other seeds. `micromamba create -p DIR -c conda-forge 'kaldi=*=cpu*'` installs Kaldi. The digits'
# folder needs `train.cmvn` and `train.counts`, from `compute-cmvn-stats` and `analyze-counts` of the training set.
set -euo pipefail
program=$(realpath "${1:?name the nerv program}")
digits=$(realpath "${2:?name the folder of the data}")/digits
here=$(dirname "$(realpath "$0")")
work=$(mktemp -d)
cd "$work"
trap 'status=$?; ((status)) && tail -n 20 log && echo FAILED; rm -r "$work"; exit $status' EXIT
exec 2>log

nerv() { "$program" --use-cpu "$@"; }

# same WHAT OURS THEIRS TOLERANCE
same() {
    printf '%-52s' "$1"
    nerv "$here/compare.lua" "$2" "$3" "$4"
}

# --- Archives. Kaldi turns what it reads into plain floats, which are compared with what we meant.
for method in 1 2 3 5; do
    copy-feats --compress=true --compression-method=$method "ark:$digits/test.ark" ark:packed.ark
    same "we decompress method $method as Kaldi does" ark:packed.ark 'ark:copy-feats ark:packed.ark ark:- |' 0
done
for form in 'Float ark' 'Float ark,t' 'Double ark'; do
    nerv -e "local reader = nerv.KaldiReader({ mmat_type = nerv.MMatrix${form% *} },
                 { id = 'x', feature_rspecifier = 'ark:$digits/test.ark', need_key = true })
             local writer = nerv.KaldiWriter('${form#* },scp:copy.ark,copy.scp')
             for data in reader.get_data, reader do writer:write(data.key, data.x) end
             writer:close()"
    same "copy-feats reads our archive ($form)" 'ark:copy-feats ark:copy.ark ark:- |' "ark:$digits/test.ark" 0
    same "copy-feats reads our scp ($form)" 'ark:copy-feats scp:copy.scp ark:- |' "ark:$digits/test.ark" 0
done

# --- Statistics. train.cmvn has seven digits, and its variances are differences of large numbers.
nerv stats "ark:$digits/train.ark" plain.nerv
cmvn-to-nnet "$digits/train.cmvn" cmvn.nnet
nerv convert --like cmvn.nnet plain.nerv plain.nnet
same 'nerv stats agrees with train.cmvn' "ark:nnet-forward plain.nnet ark:$digits/test.ark ark:- |" \
    "ark:apply-cmvn --norm-vars=true $digits/train.cmvn ark:$digits/test.ark ark:- |" 1e-4
feat-to-len "ark:$digits/train.ark" ark,t:lengths
gzip -dc "$digits/ali.txt.gz" | awk 'NR == FNR { wanted[$1]; next } $1 in wanted' lengths - >train.ali
nerv stats --classes 30 ark:train.ali counts
cmp counts "$digits/train.counts"
echo 'nerv stats --classes writes train.counts byte for byte'

# --- A model that we train, as nnet1.
config=$here/../../examples/digits/dnn.lua
nerv stats --frm-ext 5 "ark:$digits/train.ark" transform.nerv
nerv train --dir run --initialized-param transform.nerv "$config" "$digits" >&2
cat >proto <<PROTO
<Splice> <InputDim> 24 <OutputDim> 264 <BuildVector> -5:5 </BuildVector>
<AddShift> <InputDim> 264 <OutputDim> 264
<Rescale> <InputDim> 264 <OutputDim> 264
<AffineTransform> <InputDim> 264 <OutputDim> 256
<Sigmoid> <InputDim> 256 <OutputDim> 256
<AffineTransform> <InputDim> 256 <OutputDim> 256
<Sigmoid> <InputDim> 256 <OutputDim> 256
<AffineTransform> <InputDim> 256 <OutputDim> 30
<Softmax> <InputDim> 30 <OutputDim> 30
PROTO
nnet-initialize proto like.nnet
options=(--apply-log=true --class-frame-counts=counts)
nerv forward --model run/best.nerv "${options[@]}" "$config" "ark:$digits/test.ark" ark:ours.ark
for model in final.nnet final.txt; do
    nerv convert --like like.nnet run/best.nerv $model
    same "nnet-forward runs our model ($model)" ark:ours.ark \
        "ark:nnet-forward ${options[*]} $model ark:$digits/test.ark ark:- |" 1e-4
done

# --- Kaldi's models of all kinds. It must also read what we write of them, and compute the same from that.
for seed in 2 3 4; do
    "$here/nnet1_samples.sh" samples $seed
    nerv "$here/../speech/nnet1.lua" "$program" "$work/samples"
done
for pair in plain.sigmoid gaps.relu transf.lstm ivector.sigmoid; do
    nnet-copy --binary=false "samples/${pair#*.}.nnet" text.nnet
    nerv convert --feature-transform "samples/${pair%.*}.transform" text.nnet converted.nerv
    for binary in true false; do
        nerv convert --binary=$binary converted.nerv back.nnet
        same "nnet-forward runs $pair (binary: $binary)" 'ark:nnet-forward back.nnet ark:samples/features.ark ark:- |' \
            "ark:samples/$pair.ark" 1e-4
    done
done

# --- Decoding. Each digit is a word of one phone with three states, so Kaldi's pdf ids are our classes.
{
    echo "<Topology> <TopologyEntry> <ForPhones> $(seq -s ' ' 10) </ForPhones>"
    for state in 0 1 2; do
        echo "<State> $state <PdfClass> $state <Transition> $state 0.9 <Transition> $((state + 1)) 0.1 </State>"
    done
    echo '<State> 3 </State> </TopologyEntry> </Topology>'
} >topo
gmm-init-mono topo 24 final.mdl tree
{ seq 10 | awk '{ print 0, 0, $1, $1 }' && echo 0; } | fstcompile >L.fst
{ seq 10 | awk '{ print 0, 1, $1, $1 }' && echo 1; } | fstcompile >G.fst
compile-graph tree final.mdl L.fst G.fst HCLG.fst
nerv forward --model run/best.nerv "${options[@]}" "$config" "ark:$digits/test.ark" ark:- |
    latgen-faster-mapped --acoustic-scale=0.1 final.mdl HCLG.fst ark:- ark:/dev/null ark,t:words
awk '{ right += NF == 2 && $2 - 1 == substr($1, length($1)) }
     END { print "latgen-faster-mapped recognises " right " of " NR " digits"; exit !(NR == 300 && right >= 294) }' words
echo passed
