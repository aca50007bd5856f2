"""The time and memory of `import` on session logs of two sizes, and on files past its limits.

python benchmarks/importing.py [--megabytes 10 100]

The logs are synthetic, in the form of Claude Code's. Each import is a process of its own, and its
start-up is counted.
"""

import argparse
import gzip
import json
import os
import random
import struct
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd
    from backports.zstd import zipfile

MEGABYTE = 2**20
MOST_GROWTH = 1.2  # times the growth of the file


def write_session(path, megabytes):
    chance = random.Random(1)
    words = [f"{chance.getrandbits(28):x}" for _ in range(5000)]

    def text(count):
        return " ".join(chance.choices(words, k=count))

    def lines(step):
        usage = {"input_tokens": 10, "cache_read_input_tokens": 9000, "output_tokens": 80}
        response = {"role": "assistant", "id": f"m{step}", "model": "m", "usage": usage}
        call = {"type": "tool_use", "id": f"t{step}", "name": "Bash", "input": {"command": text(8)}}
        result = {"type": "tool_result", "tool_use_id": f"t{step}", "content": text(300)}
        if step % 20 == 0:
            yield {"role": "user", "content": text(30)}
        yield response | {"content": [{"type": "text", "text": text(40)}]}
        yield response | {"content": [call]}
        yield {"role": "user", "content": [result]}

    with path.open("w") as file:
        step = 0
        while file.tell() < megabytes * MEGABYTE:
            for number, message in enumerate(lines(step)):
                about = {"type": message["role"], "sessionId": "s", "uuid": f"{step}-{number}"}
                file.write(json.dumps(about | {"message": message}) + "\n")
            step += 1
        said = {"role": "assistant", "content": "Done.", "stop_reason": "end_turn"}
        file.write(json.dumps({"type": "assistant", "sessionId": "s", "message": said}) + "\n")


def write_bombs(folder):
    """Each expands to 2 GB."""
    block, blocks = b" " * MEGABYTE, 2000
    for name, compress in (("gzip.gz", gzip.compress), ("zstd.zst", zstd.compress)):
        (folder / name).write_bytes(compress(block) * blocks)
        yield folder / name
    for name, member, method in (
        ("zip.eval", "header.json", zipfile.ZIP_DEFLATED),
        ("zstd.eval", "header.json", zipfile.ZIP_ZSTANDARD),
        ("workbook.xlsx", "[Content_Types].xml", zipfile.ZIP_DEFLATED),
    ):
        with (
            zipfile.ZipFile(folder / name, "w", method) as archive,
            archive.open(member, "w") as to,
        ):
            for _ in range(blocks):
                to.write(block)
        yield folder / name
        sizes = struct.pack("<I", blocks * MEGABYTE), struct.pack("<I", 50 * MEGABYTE)
        (folder / f"understated-{name}").write_bytes((folder / name).read_bytes().replace(*sizes))
        yield folder / f"understated-{name}"


def measure(path):
    """The exit code, seconds of CPU and peak megabytes."""
    command = [sys.executable, "-m", "evalpyramid", "import", path]
    store = {"EVALPYRAMID_STORE": f"{path}.store"}
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen(command, cwd=path.parent, env=os.environ | store, **quiet)
    _, status, used = os.wait4(process.pid, 0)
    code, seconds = os.waitstatus_to_exitcode(status), used.ru_utime + used.ru_stime
    print(f"{path.name:28} exit {code} {seconds:6.2f} s {used.ru_maxrss / 1024:6.0f} MB")
    return code, seconds, used.ru_maxrss / 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, nargs=2, default=[10, 100])
    small, large = parser.parse_args().megabytes
    with tempfile.TemporaryDirectory() as scratch:
        measured = []
        for size in (small, large):
            write_session(path := Path(scratch, f"session-{size}-MB.jsonl"), size)
            measured.append(measure(path))
        (first, *before), (second, *after) = measured
        time, memory = (b / a for a, b in zip(before, after, strict=True))
        print(f"{time:.1f} times the time, and {memory:.1f} times the memory")
        refused = [measure(path)[0] == 2 for path in write_bombs(Path(scratch))]
    is_linear = max(time, memory) <= MOST_GROWTH * large / small
    return 0 if (first, second) == (0, 0) and is_linear and all(refused) else 1


if __name__ == "__main__":
    sys.exit(main())
