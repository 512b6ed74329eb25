"""A worker that records how it was started, in a file of its folder. Some arguments make it fail or wait."""

import json
import os
import signal
import sys
import time
from pathlib import Path

rank, restarts = os.environ["RANK"], os.environ["TORCHELASTIC_RESTART_COUNT"]
seen = {"argv": sys.argv, "name": __name__, "unbuffered": sys.stdout.write_through, "env": dict(os.environ)}
Path(f"seen-{rank}-{restarts}.json").write_text(json.dumps(seen))
# One write for each stream, so that the lines of workers do not mix.
os.write(1, f"probe: out of {rank}\nprobe: apple, {rank}\n".encode())
os.write(2, f"probe: err of {rank}\n".encode())
Path(f"printed-{rank}-{restarts}").touch()

if f"fail-{restarts}" in sys.argv:
    # The last rank fails once all have printed, and the others are stopped.
    if int(rank) + 1 < int(os.environ["WORLD_SIZE"]):
        signal.pause()
    while len(list(Path().glob(f"printed-*-{restarts}"))) < int(os.environ["WORLD_SIZE"]):
        time.sleep(0.01)
    if os.environ["TORCHELASTIC_ERROR_FILE"]:
        error = {"message": {"message": "ValueError: boom", "extraInfo": {"py_callstack": "here", "timestamp": "1"}}}
        Path(os.environ["TORCHELASTIC_ERROR_FILE"]).write_text(json.dumps(error))
    sys.exit(7)

for name in sys.argv[1:]:
    if name.startswith("SIG"):
        # The launcher gets the signal, and must pass it on.
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        launcher = Path("launcher.pid")
        while not (launcher.exists() and launcher.read_text()):
            time.sleep(0.01)
        os.kill(int(launcher.read_text()), signal.Signals[name])
        print("probe: got", signal.Signals(signal.sigwait(signal.valid_signals())).name)
