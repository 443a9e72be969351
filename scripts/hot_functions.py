"""Usage: hot_functions.py PROGRAM PROFILE... > LIST

Lists the functions of a release binary that callgrind saw it call. docs/architecture.md has the steps.
Each line has the start of a name, and then how the names of the called instances end.
"""

import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path


def defined_functions(program: str) -> set[str]:
    symbols = subprocess.check_output(["nm", "--defined-only", program], text=True)
    return set(re.findall(r" [tT] (\S+)", symbols))


def called_functions(profile: str) -> list[str]:
    return re.findall(r"(?m)^c?fn=\(\d+\) ([^'\s]+)", Path(profile).read_text())


def split_at_hash(symbol: str) -> tuple[str, str]:
    """The hash changes with the compiler and the dependencies. The start lasts."""
    if hashed := re.match(r"(_ZN.*17h)([0-9a-f]{16})E", symbol):
        return hashed[1], hashed[2]
    start = symbol.split(".llvm.")[0]
    return re.sub(r"Cs\w+?_", "Cs*_", start) if start.startswith("_R") else start, ""


def main() -> None:
    program, *profiles = sys.argv[1:]
    called = {name for profile in profiles for name in called_functions(profile)}
    hashes: defaultdict[str, set[str]] = defaultdict(set)
    for start, end in map(split_at_hash, called & defined_functions(program)):
        hashes[start].add(end)
    print("# Written by scripts/hot_functions.py, and read by build.rs.")
    for start, ends in sorted(hashes.items()):
        print(start, *sorted(ends - {""}))


if __name__ == "__main__":
    main()
