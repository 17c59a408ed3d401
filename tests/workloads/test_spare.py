"""The spare restores the script's memory. It cannot take back what the failed attempt did to the world."""

import socket
import socketserver
import threading

import pytest

STAGE = 'stage(JsonlReader(f"{ROOT}/in"), step, JsonlWriter(f"{ROOT}/out"), tasks=1, workers=1).run()'
FAILING = """
def fail_once():
    if not (HOME / "struck").exists():
        (HOME / "struck").touch()
        raise ConnectionResetError(104, "Connection reset by peer")
"""


def play(script, player, body, *options):
    return script.add_input(1).write(FAILING + body.replace("STAGE", STAGE)).play(player, *options, name=None)


@pytest.mark.parametrize("command", ["sleep 1; exit 3", "exit 3"])
def test_a_child_that_the_script_has_yet_to_wait_for_is_an_obstacle(script, player, command):
    body = f"""
child, step = subprocess.Popen(["sh", "-c", "{command}"]), trouble()
STAGE
note(child.wait())
"""
    result = play(script, player, body)
    assert (result.status, script.notes()) == (1, [])
    assert "a child process (sh). Run the same command again to resume." in result.err
    assert (play(script, player, body).status, script.notes()) == (0, ["3"])


@pytest.fixture(params=["tcp", "unix"])
def echo(request, tmp_path):
    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            for line in self.rfile:
                self.wfile.write(line)

    is_tcp = request.param == "tcp"
    kind = socketserver.ThreadingTCPServer if is_tcp else socketserver.ThreadingUnixStreamServer
    kind.daemon_threads = True
    with kind(("127.0.0.1", 0) if is_tcp else f"\0{tmp_path.name}-{id(kind)}", Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"""
import socket
def connect():
    (client := socket.socket({int(socket.AF_INET if is_tcp else socket.AF_UNIX)})).connect({server.server_address!r})
    return client
def ask(client, text, meanwhile=int):
    client.sendall(f"{{text:>30}}\\n".encode())
    meanwhile()
    return client.recv(31, socket.MSG_WAITALL).decode().strip()
"""
        server.shutdown()


@pytest.mark.parametrize("reconnects", [True, False])
def test_no_retry_reads_the_answer_that_was_meant_for_the_failed_attempt(script, player, echo, reconnects):
    body = f"""{echo}
client = connect()
def step(data, rank, world_size):
    global client
    for document in data:
        try:
            document.id = ask(client, document.id, fail_once if document.id.endswith("5") else int)
        except BrokenPipeError if {reconnects} else ():
            document.id = ask(client := connect(), document.id)
        yield document
STAGE
"""
    result = play(script, player, body, "--max-retries=1")
    assert (result.status, script.ids()) == ((0, script.ids("in")) if reconnects else (1, []))


@pytest.mark.parametrize("echo", ["tcp"], indirect=True)
def test_connections_that_the_attempt_did_not_use_go_on_working(script, player, echo):
    body = f"""{echo}
client, (reading, writing), step = connect(), os.pipe(), trouble()
STAGE
os.write(writing, b"piped")
note(ask(client, os.read(reading, 5).decode()))
"""
    assert (play(script, player, body).status, script.notes()) == (0, ["piped"])


@pytest.mark.parametrize(("options", "alerts"), [([], {"output_appended": False}), (["--leftovers=keep"], {})])
def test_a_file_that_is_open_for_appending_is_never_cut(script, player, options, alerts):
    body = """
ledger = open(HOME / "notes", "a", buffering=1)
def step(data, rank, world_size):
    subprocess.run(f"echo theirs >> {HOME}/notes", shell=True)
    print("ours", file=ledger)
    fail_once()
    yield from data
STAGE
"""
    assert (play(script, player, body, *options).alerts, script.notes()) == (alerts, ["theirs", "ours"] * 2)


def test_shared_memory_is_an_obstacle(script, player):
    body = """
import numpy
seen, step = numpy.memmap(HOME / "seen", mode="w+", shape=8), trouble()
STAGE
"""
    result = play(script, player, body)
    assert (result.status, "memory that it shares with a file or a process" in result.err) == (1, True)


def test_a_file_that_was_changed_in_place_gets_an_alert(script, player):
    body = """
(HOME / "counter").write_text("0")
counter = open(HOME / "counter", "r+b", buffering=0)
def step(data, rank, world_size):
    time.sleep(0.02)
    os.pwrite(counter.fileno(), b"1", 0)
    fail_once()
    yield from data
STAGE
"""
    assert play(script, player, body).alerts == {"output_appended": False}


@pytest.mark.system
@pytest.mark.parametrize("lock", ["tqdm.get_lock()", "multiprocessing.Lock()"])
def test_a_lock_that_the_killed_attempt_held_is_free_for_the_retry(script, player, lock):
    body = f"""
import multiprocessing
from tqdm import tqdm
lock, held_by_script, dies = {lock}, multiprocessing.Lock(), trouble(how="kill")
def step(data, rank, world_size):
    with lock:
        yield from dies(data, rank, world_size)
with held_by_script:
    STAGE
    note(held_by_script.acquire(block=False))
"""
    result = play(script, player, body, "--stall-timeout=20", "--max-retries=1")
    assert (result.status, script.ids(), script.notes()) == (0, script.ids("in"), ["False"])
