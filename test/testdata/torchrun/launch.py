"""Runs torchrun for each launch in a JSON file. It forks for each, since importing PyTorch takes most of torchrun's time.

The launches of one case run together. Each leaves its output and its exit code in files that start with its path.
"""

import json
import os
import sys
import traceback
from pathlib import Path
from typing import Any, NoReturn

from torch.distributed.elastic.agent.server.local_elastic_agent import LocalElasticAgent
from torch.distributed.run import main


def announce_once_workers_run() -> None:
    """Tells workers whom to signal only once torchrun knows them. It does not pass on a signal that comes while it starts them."""
    start = LocalElasticAgent._start_workers

    def start_and_announce(agent: LocalElasticAgent, group: Any) -> Any:
        pids = start(agent, group)
        Path("launcher.pid").write_text(str(os.getpid()))
        return pids

    LocalElasticAgent._start_workers = start_and_announce


def become_torchrun(launch: dict[str, Any]) -> NoReturn:
    os.chdir(launch["Dir"])
    os.environ.update(entry.split("=", 1) for entry in launch["Env"] or [])
    for descriptor, suffix in (1, ".out"), (2, ".err"):
        os.dup2(os.open(launch["Path"] + suffix, os.O_WRONLY | os.O_CREAT | os.O_APPEND), descriptor)
    announce_once_workers_run()
    code = 0
    try:
        main(launch["Args"])
    except SystemExit as exit:
        code = int(exit.code or 0)
    except BaseException:  # as the interpreter would
        traceback.print_exc()
        code = 1
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(code)


# With --run-path, torchrun imports this file again in each worker.
if __name__ == "__main__":
    for case in json.loads(Path(sys.argv[1]).read_text()):
        children = [(launch, os.fork() or become_torchrun(launch)) for launch in case]
        for launch, pid in children:
            Path(launch["Path"] + ".code").write_text(str(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])))
