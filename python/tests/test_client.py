"""The client against real wrappers. Most assertions are in the scripts, where one that fails ends the job."""

from __future__ import annotations

import shutil
import sys
from pathlib import Path

from conftest import PRELUDE, Scripts

SOURCE = Path(__file__).parents[1]


def test_outside_muster_nothing_is_reported_and_nothing_waits(scripts: Scripts) -> None:
    script = """
assert not muster.active()
muster.progress(1, 2, allow=5)
muster.barrier("b")
muster.emit("e")
muster.checkpoint_done(3)
assert muster.on_checkpoint(print) is print
assert (muster.checkpoint_wanted(), muster.checkpoint_latest(), list(muster.events())) == (0, 0, [])
assert muster.kv.create("k", "1") and not muster.kv.create("k", "2") and muster.kv.wait("k") == "1"
assert "outside Muster" in str(raised(lambda: muster.kv.generation.wait("k")))
assert isinstance(raised(lambda: muster.progress(-1)), ValueError)
assert threading.active_count() == 1
"""
    scripts.execute(sys.executable, "-B", "-c", PRELUDE + script, PYTHONPATH=str(SOURCE))


def test_the_last_report_of_a_tight_loop_is_shown(scripts: Scripts) -> None:
    scripts.run("""
        for step in range(1, 5001):
            muster.progress(step, 6000, "loss \\udcff")
        muster.progress(text="evaluating \\udcff")
        until(lambda: shown().get("text") == "evaluating \\\\udcff")
        assert (shown()["step"], shown()["total"]) == (5000, 6000)
    """)


def test_progress_does_not_wait_for_a_frozen_wrapper(scripts: Scripts) -> None:
    scripts.run("""
        import socket, struct
        with socket.socket(socket.AF_UNIX) as probe:
            probe.connect("\\0" + os.environ["MUSTER_SOCKET"][1:])
            wrapper = struct.unpack("3i", probe.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]
        os.kill(wrapper, signal.SIGSTOP)
        try:
            # Each asks for more time, and so is posted at once. They are more than the socket's backlog holds.
            for step in range(1, 6001):
                muster.progress(step, allow=step)
        finally:
            os.kill(wrapper, signal.SIGCONT)
        until(lambda: muster.progress(7000) or shown().get("step") == 7000)
    """)


def test_reports_arrive_while_native_code_holds_the_interpreter(scripts: Scripts) -> None:
    scripts.run("""
        import ctypes
        native = ctypes.PyDLL(None)  # its calls keep the lock
        threading.Thread.start = lambda thread: None  # the worst case, in which the client's thread gets no turn at all
        for step in 1, 2, 3:
            muster.progress(step)
            wait = f'until "$MUSTER_TEST_BINARY" status --json | grep -Eq \\'"step": ?{step}\\'; do :; done; sleep 0.3'
            native.system(wait.encode())
    """)


def test_barriers(scripts: Scripts) -> None:
    script = """
        for turn in range(20):
            muster.kv.set(f"turn of {RANK}", str(turn))
            muster.barrier("written")
            assert muster.kv.get(f"turn of {1 - RANK}") == str(turn)
            muster.barrier("read")
        muster.barrier("alone", own_role=True)
        if RANK == 1:
            muster.kv.wait("timed out")
            sys.exit()
        late = raised(lambda: muster.barrier("late", timeout=0.05))
        assert isinstance(late, muster.Timeout) and isinstance(late, TimeoutError) and "worker 1" in str(late), late
        assert isinstance(raised(lambda: muster.barrier("")), muster.Invalid)
        muster.kv.set("timed out", "")
        assert isinstance(raised(lambda: muster.barrier("never")), muster.PeerCompleted)
    """
    scripts.run(script, "--roles", "a=1,b=1", workers=2)


def test_keys(scripts: Scripts) -> None:
    scripts.run("""
        import socket
        socket.setdefaulttimeout(1e-6)
        kv = muster.kv
        assert kv.get("k") is None
        assert kv.create("k", "") and not kv.create("k", "x") and kv.get("k") == ""
        assert not kv.cas("k", "x", "y") and kv.cas("k", "", "naïve") and cli("kv", "get", "k") == "naïve\\n"
        assert kv.generation.get("k") is None
        kv.generation.set("k", bytes(range(256)) * 256)
        assert kv.generation.wait_bytes("k") == bytes(range(256)) * 256
        kv.delete("k")
        assert "'k' was not set within 0.05s" in str(raised(lambda: kv.wait("k", timeout=0.05)))
        for size in 65537, 21 << 20:
            too_large = raised(lambda: kv.set("k", "x" * size))
            assert isinstance(too_large, muster.Invalid) and "limit" in str(too_large), too_large
        assert isinstance(raised(lambda: kv.set("k", 8000)), TypeError)
    """)


def test_threads_and_forked_children_share_the_wrapper(scripts: Scripts) -> None:
    scripts.run("""
        def count():
            for _ in range(5):
                muster.progress(1)
                muster.checkpoint_wanted()
                while not muster.kv.cas("n", seen := muster.kv.get("n"), str(int(seen or 0) + 1)):
                    pass

        threads = [threading.Thread(target=count) for _ in range(4)]
        for thread in threads:
            thread.start()
        children = []
        for _ in range(4):
            if (child := os.fork()) == 0:
                count()
                os._exit(0)
            children.append(child)
        for thread in threads:
            thread.join()
        assert [os.waitpid(child, 0)[1] for child in children] == [0] * 4
        assert muster.kv.get("n") == "40"

        # A child has threads of its own for reports and requests.
        if (child := os.fork()) == 0:
            until(lambda: muster.progress(76) or muster.progress(77) or shown().get("step") == 77)
            muster.checkpoint_wanted()
            cli("checkpoint")
            until(muster.checkpoint_wanted)
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
    """)


def test_a_loop_saves_on_request_and_resumes(scripts: Scripts) -> None:
    script = """
        if os.environ["MUSTER_GENERATION"] == "2":
            assert os.environ["MUSTER_CHECKPOINT"] == "7" and muster.checkpoint_latest() == 7
            sys.exit()
        assert muster.checkpoint_wanted() == 0
        muster.barrier("able")
        if RANK == 0:
            cli("checkpoint")
        until(muster.checkpoint_wanted)
        muster.barrier("asked")
        muster.checkpoint_done(7)
        assert muster.checkpoint_wanted() == 0
        until(muster.checkpoint_latest)
        assert "message" not in history("checkpoint_requested")[0]
        sys.exit(RANK)
    """
    scripts.run(script, "--on-failure", "restart-all", "--max-restarts", "1", workers=2)


def test_a_callback_saves_or_fails_the_request(scripts: Scripts) -> None:
    done = scripts.run("""
        asked = []

        @muster.on_checkpoint
        def save(number):
            asked.append(number)
            if number == 1:
                raise OSError("the disk is full")

        cli("checkpoint", "--wait")
        assert "OSError: the disk is full" in history("checkpoint_failed")[0]["message"]
        cli("checkpoint", "--wait")
        assert [event["checkpoint"] for event in history("checkpoint_saved")] == [2]
        assert asked == [1, 2]
    """)
    assert "in save" in done.stderr


def test_events_have_their_form_in_json(scripts: Scripts) -> None:
    script = """
        if RANK == 1:
            if os.environ["MUSTER_ATTEMPT"] == "1":
                muster.kv.wait("listening")
                sys.exit("boom")
            sys.exit()
        muster.emit("evaluated", "loss 0.031")
        muster.kv.set("listening", "")
        heard = []
        for event in muster.events():
            heard.append(event)
            if event["type"] == "all_joined" and event["generation"] == 2:
                break
        assert [event["type"] for event in heard] == ["all_joined", "worker_failed", "root_cause", "all_joined"]
        for event in heard:
            stored = next(e for e in history(event["type"]) if e["seq"] == event["seq"])
            assert event.pop("time")[:17] == stored.pop("time")[:17]
            assert event == {name: value for name, value in stored.items() if name not in ("job", "job_uid", "stacks")}, (event, stored)
        assert [(event["name"], event["message"]) for event in history("custom")] == [("evaluated", "loss 0.031")]
    """
    scripts.run(script, "--on-failure", "restart-worker", "--max-restarts", "1", workers=2, TZ="UTC")


def test_a_process_whose_attempt_has_ended(scripts: Scripts) -> None:
    script = """
import muster
muster.progress(1)
assert muster.checkpoint_wanted() == 0 and list(muster.events()) == []
try:
    muster.barrier("b")
except muster.Stopped as stopped:
    print(stopped)
"""
    done = scripts.execute(sys.executable, "-B", "-c", script, PYTHONPATH=str(SOURCE), MUSTER_SOCKET=str(scripts.folder / "gone"))
    assert "no longer serves" in done.stdout
    assert done.stderr == ""


def test_a_task_can_use_what_needs_no_group(scripts: Scripts) -> None:
    script = """
muster.progress(1, 2)
muster.kv.set("k", sys.argv[1])
assert muster.checkpoint_wanted() == 0
assert "task job" in str(raised(lambda: muster.barrier("b")))
print(muster.kv.get("k"))
"""
    tasks, path = scripts.write("tasks", "a\n"), scripts.write("task.py", PRELUDE + script)
    assert scripts.execute(scripts.binary, "map", "--tasks", tasks, "--", sys.executable, path).stdout == "a\n"


def test_the_dump_is_faulthandlers_without_the_clients_threads(scripts: Scripts) -> None:
    scripts.run("""
        import faulthandler, tempfile
        from muster import _stacks

        muster.progress(1)
        muster.checkpoint_wanted()
        parked, waiting = threading.Lock(), threading.Event()
        parked.acquire()

        def loader_é():
            waiting.set() or parked.acquire()

        def deep(levels, file):
            return deep(levels - 1, file) if levels else (faulthandler.dump_traceback(file), _stacks.dump())[1]

        thread = threading.Thread(target=loader_é, daemon=True)
        thread.start()
        until(lambda: waiting.is_set() and sys._current_frames()[thread.ident].f_code.co_name == "loader_é")
        with tempfile.TemporaryFile("w+") as file:
            loader, main = deep(200, file).split("\\n\\n")
            file.seek(0)
            theirs = file.read()
        assert loader in theirs and "loader_" in loader, (loader, theirs)
        assert main.splitlines()[2:] == theirs.split("\\n\\n")[-1].splitlines()[2:], (main, theirs)
    """)


def test_muster_stacks_shows_what_the_client_gives(scripts: Scripts) -> None:
    script = """
        def load_data():
            return json.loads(cli("stacks", "--json"))

        for _ in range(2):
            (group,) = load_data()["groups"]
            assert [frame["function"] for frame in group["frames"]][-3:] == ["cli", "load_data", "<module>"], group
    """
    scripts.run(script, PATH=str(Path(scripts.binary).parent))  # with no py-spy


def test_a_step_may_take_as_long_as_the_last_report_allows(scripts: Scripts) -> None:
    script = """
        import ctypes
        muster.progress(1)
        muster.progress(2, allow=600)
        ctypes.PyDLL(None).sleep(2)  # which keeps the interpreter's lock
        muster.progress(3)
        signal.pause()
    """
    done = scripts.run(script, "--progress-timeout", "1s", "--first-progress-timeout", "60s", code=1)
    assert "after step 3" in done.stderr


def test_the_users_own_muster_is_not_hidden(scripts: Scripts) -> None:
    def imported(python: Path | str, **env: str) -> str:
        argv = [scripts.binary, "run", "-n", "1", "--", python, "-c", "import muster; print(muster.__file__)"]
        return scripts.execute(*argv, **env).stdout

    scripts.execute(sys.executable, "-m", "venv", "--without-pip", "venv")
    python = scripts.folder / "venv/bin/python"
    assert ".zip/client/muster/" in imported(python)
    scripts.write("theirs/muster.py", "")
    assert "theirs/muster.py" in imported(python, PYTHONPATH=str(scripts.folder / "theirs"))

    # pip builds within the folder that it is given.
    source = shutil.copytree(SOURCE, scripts.folder / "source")
    (packages,) = scripts.folder.glob("venv/lib/*/site-packages")
    scripts.execute(sys.executable, "-m", "pip", "install", "--no-build-isolation", "--no-index", "--target", packages, source)
    assert (packages / "muster/py.typed").exists()
    assert "site-packages/muster/__init__.py" in imported(python)


def test_a_folder_of_its_name_hides_neither_the_client_nor_itself(scripts: Scripts) -> None:
    scripts.write("muster/v1/generated.py", "VALUE = 7")
    scripts.run("""
        import multiprocessing
        from muster.v1 import generated

        def child():
            muster.kv.set("from the child", str(generated.VALUE))

        if __name__ == "__main__":
            process = multiprocessing.get_context("spawn").Process(target=child)
            process.start()
            process.join()
            assert muster.kv.get("from the child") == "7"
    """)


def test_one_rank_saves_for_all_and_rolls_back(scripts: Scripts) -> None:
    script = """
        def await_latest(number):
            while muster.checkpoint_latest() != number:
                time.sleep(0.01)
        if RANK == 0:
            muster.checkpoint_done(1000, for_all=True)
            await_latest(1000)
            muster.checkpoint_done(600, for_all=True, rollback=True)
        await_latest(600)
    """
    scripts.run(script, workers=2)
