"""Usage: rattler_install.py PREFIX PACKAGE...

Installs packages from conda-forge on a machine that has no conda client.
"""

import asyncio
import os
import sys

from rattler import VirtualPackage, install, solve


async def main(prefix: str, packages: list[str]) -> None:
    records = await solve(
        ["conda-forge"], packages, virtual_packages=VirtualPackage.detect()
    )
    await install(records, prefix, show_progress=sys.stderr.isatty())


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], sys.argv[2:]))
    # rattler's threads outlive the install, and can crash Python while it shuts down.
    os._exit(0)
