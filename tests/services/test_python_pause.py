"""`Watcher.paused()`, beside a real writer, and against a stand-in whose answers a test controls."""

import itertools
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import Future
from pathlib import Path

import lance
import lance_lake
import pytest
from tables import files, ids
from watching import fragments, one_by_one, until

# It records each line that it reads, and answers a pause only once the file `answer-N` exists.
STAND_IN = """
import os, sys, threading, time

def answer(number):
    while not os.path.exists(f"answer-{number}"):
        time.sleep(0.01)
    print("Paused", file=sys.stderr, flush=True)

pauses = 0
with open("lines", "w") as lines:
    print("Watching db", file=sys.stderr, flush=True)
    for line in sys.stdin:
        print(line, end="", file=lines, flush=True)
        if line == "pause\\n":
            pauses += 1
            threading.Thread(target=answer, args=[pauses], daemon=True).start()
print("{}")
"""


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("LAKE_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def lines(tmp_path, monkeypatch):
    """Puts the stand-in in lake's place, and returns what it has read so far."""
    (program := tmp_path / "stand-in").write_text(f"#!{sys.executable}\n{STAND_IN}")
    program.chmod(0o755)
    monkeypatch.setenv("LAKE_BIN", str(program))
    return lambda: Path("lines").read_text().split()


class PausingThread:
    """Stays inside `paused()` until `leave` is called."""

    def __init__(self, watcher):
        self.is_inside, self._may_leave, self._left = threading.Event(), threading.Event(), Future()
        threading.Thread(target=self._run, args=[watcher], daemon=True).start()

    def _run(self, watcher):
        with watcher.paused():
            self.is_inside.set()
            self._may_leave.wait()
        self._left.set_result(None)

    def leave(self):
        self._may_leave.set()
        self._left.result(60)


def write_steadily(uri, numbers, count):
    """The gaps leave a debug build on a busy machine the time to commit."""
    for number in itertools.islice(numbers, count):
        one_by_one(uri, [number])
        time.sleep(0.05)


def write_until_merged(uri, numbers):
    """Commits a row at a time until the watcher has merged some fragments."""
    deadline, most = time.monotonic() + 120, 0
    while time.monotonic() < deadline:
        write_steadily(uri, numbers, 5)
        if (count := fragments(uri)) < most:
            return
        most = count
    pytest.fail("the watcher merged nothing")


def test_lake_commits_and_deletes_nothing_inside_the_block_and_merges_after_it(uri):
    numbers = itertools.count()
    with lance_lake.watch(Path(uri).parent, grace="0s") as watcher:
        write_until_merged(uri, numbers)
        with watcher.paused():
            version, before = lance.dataset(uri).version, set(files(uri))
            with watcher.paused():
                write_steadily(uri, numbers, 10)
            # Without the pause, the watcher would merge and clean up several times during this load.
            write_steadily(uri, numbers, 120)
            assert lance.dataset(uri).version == version + 130
            assert before <= set(files(uri))
        write_until_merged(uri, numbers)
    assert watcher.report["fragments_compacted"] > 0
    assert ids(uri) == list(range(next(numbers)))


def test_threads_that_pause_during_a_load_see_only_their_own_commits(uri):
    numbers, writing, seen = itertools.count(), threading.Lock(), []

    def pause_every(seconds):
        for _ in range(8):
            with watcher.paused(), writing:
                version = lance.dataset(uri).version
                write_steadily(uri, numbers, 5)
                seen.append(lance.dataset(uri).version - version)
            time.sleep(seconds)

    with lance_lake.watch(Path(uri).parent) as watcher:
        write_until_merged(uri, numbers)
        threads = [threading.Thread(target=pause_every, args=[gap], daemon=True) for gap in [1, 1, 1.2]]
        for thread in threads:
            thread.start()
        deadline = time.monotonic() + 120
        while any(thread.is_alive() for thread in threads) and time.monotonic() < deadline:
            with writing:
                one_by_one(uri, [next(numbers)])
            time.sleep(0.05)
    assert seen == [5] * 24


def test_a_pause_does_not_wait_for_a_watcher_that_has_stopped_or_died(tmp_path):
    with lance_lake.watch(tmp_path) as watcher:
        held = PausingThread(watcher)
        assert held.is_inside.wait(60)
    held.leave()
    assert not watcher.is_running
    late = PausingThread(watcher)
    assert late.is_inside.wait(60)
    late.leave()

    with pytest.raises(lance_lake.LakeError, match="code -9"), lance_lake.watch(tmp_path) as watcher:
        os.kill(watcher.pid, signal.SIGSTOP)
        waiting = PausingThread(watcher)
        was_early = waiting.is_inside.wait(0.5)
        os.kill(watcher.pid, signal.SIGKILL)
        has_entered = waiting.is_inside.wait(60)
    waiting.leave()
    assert has_entered and not was_early


def test_overlapping_blocks_share_one_pause_and_all_wait_for_its_answer(lines):
    with lance_lake.watch("db") as watcher:
        first, second = PausingThread(watcher), PausingThread(watcher)
        assert not first.is_inside.wait(0.3) and not second.is_inside.is_set()
        Path("answer-1").touch()
        assert first.is_inside.wait(60) and second.is_inside.wait(60)
        first.leave()
        with pytest.raises(KeyError), watcher.paused():
            second.leave()
            time.sleep(0.3)
            assert lines() == ["pause"]
            raise KeyError
    assert lines() == ["pause", "resume"]


def test_the_answer_to_an_interrupted_pause_does_not_open_the_next_block(lines):
    with lance_lake.watch("db") as watcher:

        def interrupt():
            until(lambda: lines() == ["pause"])
            time.sleep(0.2)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)

        previous = signal.signal(signal.SIGUSR1, signal.default_int_handler)
        try:
            threading.Thread(target=interrupt, daemon=True).start()
            with pytest.raises(KeyboardInterrupt), watcher.paused():
                pytest.fail("the block ran")
        finally:
            signal.signal(signal.SIGUSR1, previous)
        later = PausingThread(watcher)
        Path("answer-1").touch()
        assert not later.is_inside.wait(0.5)
        Path("answer-2").touch()
        assert later.is_inside.wait(60)
        later.leave()
    assert lines() == ["pause", "resume", "pause", "resume"]


FORKING = """
import os, sys, lance_lake
with lance_lake.watch("db") as watcher, watcher.paused():
    if child := os.fork():
        assert os.waitpid(child, 0)[1] == 0 and watcher.is_running
        print("parent:", *open("lines").read().split())
    else:
        try:
            with watcher.paused():
                pass
        except lance_lake.UsageError:
            print("child: refused")
"""


def test_a_forked_child_can_neither_pause_nor_end_the_pause_of_its_parent(lines):
    Path("answer-1").touch()
    output = subprocess.check_output([sys.executable, "-c", FORKING], text=True, timeout=60)
    assert output.splitlines() == ["child: refused", "parent: pause"]
    assert lines() == ["pause", "resume"]
