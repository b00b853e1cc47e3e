"""The installed `flwr-cardio` command on one study of full size and on 1,000, with start-up and an empty cache.

It takes hours on two cores, and 55 GB of temporary files. For fewer studies or commands:

    python -m benchmarks.commands 100 inspect predict
"""

import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

from benchmarks.support.archive import write_archive

COMMANDS = {
    "inspect": "inspect {studies}",
    "segment": "segment {studies} --out {out}",
    "measure": "measure {studies} --out {out}/measures.csv",
    "predict": "predict {studies} --model {model}",
    "report": "predict {studies} --model {model} --report {out} --cohort {studies}",
    "evaluate": "evaluate {studies} --model {model} --out {out}",
    "deidentify": "deidentify {studies} {out}/copy --secret {out}/secret",
    "simulate": "simulate data.path={studies} out={out}",
}
PART_OF_INPUT_UNUSED = 3
NEED_A_COHORT = ("evaluate", "simulate")


def run(studies: int = 1000, names: Iterable[str] = COMMANDS) -> dict[str, object]:
    with tempfile.TemporaryDirectory() as scratch:
        archive, trained = Path(scratch, "archive"), Path(scratch, "run")
        write_archive(archive, studies)
        cost_of("simulate data.patients=20 rounds=5 out={trained}", trained=trained)
        figures = {}
        for name in names:
            inputs = {studies: archive} if name in NEED_A_COHORT else {1: min(archive.glob("*/*")), studies: archive}
            figures[name] = {
                str(count): cost_of(COMMANDS[name], studies=path, model=trained / "model")
                for count, path in inputs.items()
            }
            print(name, figures[name], file=sys.stderr)
        return {"ratios": {}, **figures}


def cost_of(command: str, **paths: Path) -> dict[str, float]:
    """CPU time includes any workers'. The peak of memory is that of the largest process. Linux only."""
    with tempfile.TemporaryDirectory() as out, tempfile.TemporaryDirectory() as cache:
        words = [word.format(out=out, **paths) for word in shlex.split(command)]
        start = time.monotonic()
        process = subprocess.Popen(
            ["flwr-cardio", *words], stdout=subprocess.DEVNULL, env=os.environ | {"XDG_CACHE_HOME": cache}
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.monotonic() - start
    # `deidentify` takes the strip that wraps around a few of the shifted images for a line of text.
    code = os.waitstatus_to_exitcode(status)
    if code and (words[0], code) != ("deidentify", PART_OF_INPUT_UNUSED):
        raise subprocess.CalledProcessError(code, process.args)
    return {"seconds": seconds, "cpu_seconds": usage.ru_utime + usage.ru_stime, "peak_mb": usage.ru_maxrss // 1000}


if __name__ == "__main__":
    print(json.dumps(run(int(sys.argv[1]), sys.argv[2:] or COMMANDS), indent=1))
