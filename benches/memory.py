"""Measures whether the memory of `nerv train` grows with the epochs or with the corpus."""

import argparse
import itertools
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
DATA = Path(os.environ.get("NERV_DATA", HERE.parent / "data"))
CONFIG = HERE.parent / "examples/word_lm/small.lua"
MIB = 1 << 20

EPOCHS, SETTLED, SENTENCES = 50, 10, 200
FLAT = 1.05  # the peak after all epochs may be this times the peak after SETTLED
COPIES, BYTES_AN_ID = 10, 4


def peaks(nerv: str, epochs: int, arguments: list[str | Path]) -> list[int]:
    """Trains, and returns the peak resident bytes after each epoch, from 0."""
    found, log = [], []
    with tempfile.TemporaryDirectory() as folder:
        # One epoch more keeps the process there to be asked.
        options = ["-c", "--dir", f"{folder}/run", "--max-iter", str(epochs + 1)]
        command = [nerv, "train", *options, *arguments]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            for line in process.stderr or ():
                log.append(line)
                if re.match(r"epoch \d+:", line):
                    status = Path(f"/proc/{process.pid}/status").read_text()
                    found.append(1024 * int(status.split("VmHWM:")[1].split()[0]))
                if len(found) > epochs:
                    process.kill()
                    return found
    sys.exit(f"{''.join(log)}nerv train ended early, with exit status {process.returncode}")


def over_epochs(nerv: str, short: Path) -> bool:
    found = peaks(nerv, EPOCHS, ["--decay", "1", CONFIG, short, short])
    for epoch in (1, SETTLED, EPOCHS // 2, EPOCHS):
        print(f"peak after epoch {epoch}: {found[epoch] / MIB:.1f} MiB", flush=True)
    return found[EPOCHS] <= FLAT * found[SETTLED]


def over_corpus(nerv: str, corpus: Path, short: Path) -> bool:
    """The model is tiny, so that a whole pass over the large corpus takes seconds."""
    text, large = corpus.read_bytes(), short.with_name("large.txt")
    large.write_bytes(COPIES * text)
    words, tiny = len(text.split()) + len(text.splitlines()), ["--width=8", "--vocab-size=50"]
    once, often = (peaks(nerv, 1, [*tiny, CONFIG, path, short])[1] for path in (corpus, large))
    allowed = (COPIES - 1) * words * BYTES_AN_ID
    print(f"peak after a pass over {words} words: {once / MIB:.1f} MiB")
    print(f"peak after a pass over {COPIES * words} words: {often / MIB:.1f} MiB")
    print(f"the further ids would take {allowed / MIB:.1f} MiB")
    return often - once <= allowed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nerv", default="nerv", help="the program to measure")
    parser.add_argument("--data", type=Path, default=DATA / "ptb", help="the PTB folder")
    args = parser.parse_args()
    corpus = args.data / "ptb.train.txt"
    if not corpus.is_file():
        parser.error(f"there is no file {corpus}")
    with tempfile.TemporaryDirectory() as folder, corpus.open("rb") as lines:
        short = Path(folder, "short.txt")
        short.write_bytes(b"".join(itertools.islice(lines, SENTENCES)))
        holds = {
            "epochs": over_epochs(args.nerv, short),
            "corpus": over_corpus(args.nerv, corpus, short),
        }
    for cause in (cause for cause, held in holds.items() if not held):
        print(f"memory grows with the {cause}", file=sys.stderr)
    return 0 if all(holds.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
