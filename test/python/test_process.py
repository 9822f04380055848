"""Threads, fork, signals and symbols."""

import concurrent.futures
import os
import signal
import subprocess
import sys
import threading
import time
import zipfile

import numpy as np
import pytest

import tracefuse
import tracefuse.numpy as tnp
from tracefuse import _command, _core


def endless(x):
    return tracefuse.while_loop(lambda y: y[0] < 2, tnp.sin, x)


def endless_on_the_host(x):
    return tracefuse.while_loop(lambda y: y[y < 2].sum() < 9, tnp.sin, x)


def test_each_process_draws_its_own_numbers_unless_it_gives_a_seed():
    script = """if True:
        import numpy, tracefuse
        def draw(**seeds):
            return tracefuse.raw.RandomUniform(numpy.array([4], "i4"), dtype=numpy.float32, **seeds)
        for f in (draw, tracefuse.function(draw), tracefuse.function(lambda: draw(seed=7))):
            print(f().tolist())
    """
    first, second = (
        subprocess.check_output([sys.executable, "-c", script]).splitlines() for _ in range(2)
    )
    assert [a == b for a, b in zip(first, second, strict=True)] == [False, False, True]


def test_threads_share_a_function(same):
    f = tracefuse.function(lambda x: x @ x)
    inputs = [np.full((100 + i % 2, 100 + i % 2), i, np.float32) for i in range(40)]
    with concurrent.futures.ThreadPoolExecutor(4) as threads:
        same(list(threads.map(f, inputs)), [x @ x for x in inputs])


@pytest.mark.filterwarnings("ignore")
def test_a_child_can_call_and_compile_while_its_parent_was_compiling():
    x, f = np.ones((300, 300), np.float32), tracefuse.function(lambda x: (x @ x).max())
    f(x)
    busy = threading.Thread(target=lambda: [f(x[:n, :n]) for n in range(200, 206)])
    busy.start()
    while busy.is_alive():
        if (child := os.fork()) == 0:
            signal.alarm(60)
            os._exit(0 if f(x) == 300 and f(x[:9, :9]) == 9 else 1)
        assert os.waitpid(child, 0)[1] == 0
    busy.join()


@pytest.mark.filterwarnings("ignore")
def test_a_child_starts_its_own_workers():
    x, f = np.ones((512, 512), np.float32), tracefuse.function(lambda x: x @ x, threads=3)
    f(x)
    if (child := os.fork()) == 0:
        signal.alarm(60)
        os._exit(len(os.listdir("/proc/self/task")) if f(x)[-1, -1] == 512 else 0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) >= 3


@pytest.mark.parametrize(
    ("f", "device"), [(endless, "cpu"), (endless, "reference"), (endless_on_the_host, "cpu")]
)
def test_ctrl_c_stops_an_endless_loop(f, device):
    compiled = tracefuse.function(f, device=device)
    assert compiled(np.full(9, 1.5) if f is endless_on_the_host else np.full(9, 3.0))[0] > 1
    # The timer can fire only because the call has released the interpreter.
    threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        compiled(np.zeros(9))
    assert tnp.add(1, 2) == 3


def test_ctrl_c_stops_the_command_line(tmp_path):
    tracefuse.function(endless).trace(np.zeros(1)).save(tmp_path / "loop.pb")
    command = [_command.PROGRAM, "bench", tmp_path / "loop.pb"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        time.sleep(0.5)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == -signal.SIGINT


def test_a_write_past_the_quota_leaves_an_earlier_library_whole(tmp_path):
    weights = np.arange(1e5)
    tracefuse.function(lambda x: x * weights).trace(weights).save(tmp_path / "net.pb")
    command = [_command.PROGRAM, "compile", tmp_path / "net.pb", "-o", tmp_path / "out"]
    subprocess.run(command, check=True, capture_output=True)
    before = {path: path.read_bytes() for path in (tmp_path / "out").iterdir()}
    failed = subprocess.run(["prlimit", "--fsize=100000", *command], capture_output=True, text=True)
    assert failed.returncode == 1 and "File too large" in failed.stderr
    assert {path: path.read_bytes() for path in (tmp_path / "out").iterdir()} == before


def test_python_can_exit_while_a_daemon_thread_calls():
    script = """if True:
        import threading, time, tracefuse
        f = tracefuse.function(lambda x: x + 1)
        f(1)
        def call():
            while True: f(1)
        threading.Thread(target=call, daemon=True).start()
        time.sleep(0.05)"""
    package = os.path.dirname(tracefuse.__path__[0])
    subprocess.run([sys.executable, "-c", script], cwd=package, check=True, timeout=60)


def test_the_module_exports_only_its_entry_point():
    symbols = subprocess.check_output(["nm", "-D", "--defined-only", "-j", _core.__file__])
    assert symbols.split() == [b"PyInit__core"]


def test_a_failed_allocation_is_an_error():
    script = """if True:
        import resource, pytest, tracefuse, tracefuse.numpy as tnp
        f = tracefuse.function(lambda x: tnp.outer(x, x))
        resource.setrlimit(resource.RLIMIT_AS, (8 << 30, 8 << 30))
        with pytest.raises(tracefuse.Error, match="memory"):
            f(tnp.ones(50_000))
        assert f(tnp.ones(2)).sum() == 4"""
    package = os.path.dirname(tracefuse.__path__[0])
    subprocess.run([sys.executable, "-c", script], cwd=package, check=True, timeout=60)


def test_compiling_with_little_memory_is_an_error():
    script = """if True:
        import resource, pytest, tracefuse, tracefuse.numpy as tnp
        x, f = tnp.ones((64, 64)), tracefuse.function(lambda x: tnp.tanh(x @ x))
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        before = resource.getrlimit(resource.RLIMIT_AS)
        resource.setrlimit(resource.RLIMIT_AS, (used + (4 << 20), before[1]))
        with pytest.raises(tracefuse.Error, match="memory"):
            f(x)
        resource.setrlimit(resource.RLIMIT_AS, before)
        assert f(x)[0, 0] == 1"""
    package = os.path.dirname(tracefuse.__path__[0])
    subprocess.run([sys.executable, "-c", script], cwd=package, check=True, timeout=60)


def test_an_archive_that_claims_too_much_memory_is_named(tmp_path):
    tracefuse.function(tnp.sin).trace(1.0).save(tmp_path / "model.pb")
    with zipfile.ZipFile(tmp_path / "claim.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.npy", b"little")
        archive.filelist[0].file_size = 7 << 30
    command = [_command.PROGRAM, "run", "model.pb", "--inputs", "claim.npz"]
    limited = ["prlimit", f"--as={4 << 30}", *command]
    failed = subprocess.run(limited, cwd=tmp_path, capture_output=True, text=True)
    assert "array 'x' of 'claim.npz': not enough memory" in failed.stderr
