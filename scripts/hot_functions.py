"""Usage: hot_functions.py PROGRAM PROFILE... > LIST

Lists the functions of a release binary that callgrind saw it call. docs/architecture.md has the steps.
"""

import re
import subprocess
import sys
from pathlib import Path


def defined_functions(program: str) -> set[str]:
    symbols = subprocess.check_output(["nm", "--defined-only", program], text=True)
    return set(re.findall(r" [tT] (\S+)", symbols))


def called_functions(profile: str) -> list[str]:
    return re.findall(r"(?m)^c?fn=\(\d+\) ([^'\s]+)", Path(profile).read_text())


def lasting_start(symbol: str) -> str:
    """Leaves out the hashes, and of our own functions all but the module."""
    if own := re.match(r"_ZN8lockstep(11controllers\d+|\d+)?[a-z_]+\d+[a-z_]+", symbol):
        return own[0]
    symbol = re.sub(r"17h[0-9a-f]{16}E.*", "17h", symbol).split(".llvm.")[0]
    return re.sub(r"Cs\w+?_", "Cs*_", symbol) if symbol.startswith("_R") else symbol


def main() -> None:
    program, *profiles = sys.argv[1:]
    called = {name for profile in profiles for name in called_functions(profile)}
    print("# Written by scripts/hot_functions.py, and read by build.rs.")
    for start in sorted(set(map(lasting_start, called & defined_functions(program)))):
        print(start)


if __name__ == "__main__":
    main()
