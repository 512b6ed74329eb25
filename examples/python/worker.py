#!/usr/bin/env python3
"""A worker that joins a job with only kazoo and the protobuf schema, as docs/protocol.md describes.

    protoc -I proto --python_out=examples/python proto/muster/v1/store.proto
    python3 examples/python/worker.py 127.0.0.1:2181 /muster demo

It waits for all workers, prints its rank, and completes.
"""

import os
import random
import secrets
import socket
import sys
import threading
from typing import Callable, Optional, TypeVar

from google.protobuf.message import Message
from kazoo.client import KazooClient
from kazoo.exceptions import NoNodeError

from muster.v1 import store_pb2 as pb

FORMAT = 1
SESSION_SECONDS = 10
M = TypeVar("M", bound=Message)


def read_when(zk: KazooClient, path: str, message: M, ready: Callable[[Optional[M]], bool]) -> M:
    """Reads a znode into message, again after each change, until it is ready. None stands for no znode."""
    changed = threading.Event()

    def wake(_: object) -> None:
        changed.set()

    while True:
        changed.clear()
        zk.retry(zk.exists, path, watch=wake)
        try:
            message.ParseFromString(zk.retry(zk.get, path)[0])
            if ready(message):
                return message
        except NoNodeError:
            ready(None)
        changed.wait()


def main(servers: str, root: str, job_id: str) -> None:
    zk = KazooClient(servers, timeout=SESSION_SECONDS)
    zk.start()
    job = read_when(zk, f"{root}/jobs/{job_id}", pb.Job(), lambda job: job is not None)
    if job.format > FORMAT:
        sys.exit(f"the job is in format {job.format}")
    data = f"{root}/data/{job.uid}"

    bucket = random.randrange(job.buckets)
    token = f"{bucket}-{secrets.token_hex(8)}"
    record_path, alive_path = f"{data}/attempts/{bucket}/{token}", f"{data}/alive/{bucket}/{token}"
    process = pb.Process(
        token=secrets.token_hex(8), host=socket.gethostname(), pid=os.getpid(), session_timeout_nanos=SESSION_SECONDS * 10**9
    )
    record = pb.Record(format=FORMAT, claim=pb.Claim(process=process, metadata={"language": "python"}))
    join = zk.transaction()
    join.check(f"{data}/head", -1)
    join.create(record_path, record.SerializeToString())
    join.create(alive_path, ephemeral=True)
    if any(isinstance(result, Exception) for result in join.commit()):
        sys.exit("the job has been removed")

    def end(state: str) -> None:
        record.result.state = state
        finish = zk.transaction()
        finish.delete(alive_path)
        finish.set_data(record_path, record.SerializeToString())
        if any(isinstance(result, Exception) for result in finish.commit()):
            sys.exit("this attempt had already been declared ended")

    grant = read_when(zk, f"{record_path}/grant", pb.Grant(), lambda grant: grant is not None)
    if grant.refusal:
        end("stopped")
        sys.exit(grant.refusal)

    def formed(phase: Optional[pb.Phase]) -> bool:
        if phase is None:
            sys.exit("the job has been removed")
        if phase.state not in ("forming", "running"):
            end("stopped")
            sys.exit(f"the job is {phase.state}")
        return bool(phase.formed.generation >= grant.generation)

    read_when(zk, f"{data}/phase", pb.Phase(), formed)
    print(f"rank {grant.worker} of {job.spec.workers}, attempt {grant.attempt}")
    end("completed")
    zk.stop()


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    main(*sys.argv[1:])
