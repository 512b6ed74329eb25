"""Reads and writes the server named on the command line with kazoo."""

import queue
import sys

from kazoo.client import KazooClient
from kazoo.exceptions import BadVersionError, NoAuthError, RolledBackError
from kazoo.security import make_digest_acl

zk = KazooClient(sys.argv[1], auth_data=[("digest", "ada:secret")])
other = KazooClient(sys.argv[1])
zk.start()
other.start()

path, stat = zk.create("/kazoo/a", b"one", makepath=True, include_data=True)
assert (path, stat.dataLength) == ("/kazoo/a", 3)
events = queue.Queue()
assert other.get("/kazoo/a", watch=events.put)[0] == b"one"
assert zk.set("/kazoo/a", b"two").version == 1
assert events.get(timeout=60).type == "CHANGED"

transaction = zk.transaction()
transaction.create("/kazoo/b")
transaction.check("/kazoo/a", 0)
assert [type(result) for result in transaction.commit()] == [RolledBackError, BadVersionError]

zk.create("/kazoo/private", acl=[make_digest_acl("ada", "secret", all=True)], ephemeral=True)
try:
    other.get("/kazoo/private")
    sys.exit("read a private znode")
except NoAuthError:
    pass

with zk.Lock("/kazoo/lock"):
    assert not other.Lock("/kazoo/lock").acquire(blocking=False)
zk.stop()
assert sorted(other.get_children("/kazoo")) == ["a", "lock"]
other.stop()
print("kazoo is content")
