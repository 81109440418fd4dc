"""`python -m benchmarks NAME [OPTIONS]` runs one benchmark. Without a name, those of speed run."""

import os
import shutil
import subprocess
import sys

from benchmarks.logs import CLICK_LOGS

SPEED = [["throughput", "--json-chunks", "1000"], ["vowpal"], ["commands"], ["serving"]]
ON_THE_LOGS = [
    ["throughput", "--settings", "all defaults", "--formats", "arrow", "--data", *CLICK_LOGS],
    ["writes", "traffic"],
    ["restart"],
]


def _all_of_speed() -> list[list[str]]:
    if missing := [program for program in ("java", "mvn", "wrk") if not shutil.which(program)]:
        sys.exit(f"Install {', '.join(missing)} first: see docs/development.md.")
    if "DRIFTREC_DATA" in os.environ:
        return ON_THE_LOGS + SPEED
    print("The click logs are left out, since DRIFTREC_DATA is not set.")
    return SPEED


def main() -> None:
    failed = []
    for name, *options in [sys.argv[1:]] if sys.argv[1:] else _all_of_speed():
        print(f"\n## {name}", flush=True)
        if subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *options]).returncode:
            failed.append(name)
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}.")


main()
