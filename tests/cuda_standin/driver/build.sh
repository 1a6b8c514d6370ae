#!/usr/bin/env bash
# Builds the stand-in in a folder. To use it, name that folder in both LD_LIBRARY_PATH and STANDIN_HOME.
set -euo pipefail
home=${1:?usage: build.sh FOLDER}
sources=$(dirname "$0")

mkdir -p "$home"
cp "$sources"/{kernel,prelude}.h "$home"
# One translation unit reads the standard headers once. Fibers switch stacks behind the back of the hardening.
cat "$sources"/*.cpp | g++ -std=c++17 -O1 -Wall -Wextra -Wno-unused-result -shared -fPIC -fvisibility=hidden \
    -fcf-protection=none -U_FORTIFY_SOURCE -I "$sources" -x c++ - -o "$home/libstandin.so.99.0" -ldl
# With that version in its name, the stand-in is newer than any real library that is installed.
for name in libcuda.so libcuda.so.1 libcublas.so.13 libnvrtc.so.13 libnccl.so.2; do
    ln -sf libstandin.so.99.0 "$home/$name"
done
