"""The scripted agent's setup for test_kills.py: its jobs, and a record of all that each process writes."""

SETUP = """
import contextlib, random
ME = f"{os.getpid()}-{uuid.uuid4().hex[:8]}"
record = os.open(HOME / f"wrote-{ME}", os.O_WRONLY | os.O_CREAT)
threads = []

def raw(data):
    with writing:
        os.write(record, data)
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()

def signed(turn, kind, /, update_line=Turn.update_line, **fields):
    return update_line(turn, kind, _meta={"by": ME}, **fields)

Turn.update_line = signed

def work(session_id, job, name):
    turn = turns[session_id]
    turn.say(f"<{name}>")
    globals()[job](turn, random.Random(name), name)
    turn.say(f"</{name}>")

def flood(turn, rng, name):
    for burst in range(4):
        call = f"{name}-{burst}"
        turn.update("tool_call", toolCallId=call, title="Look", status="in_progress")
        raw(b"".join(turn.chunk_line(f"flood é {burst}.{n} ") for n in range(rng.randrange(150))))
        turn.update("usage_update", used=rng.randrange(1000), size=1000)
        turn.update("session_info_update", title=call)
        time.sleep(0.04)
        turn.update("tool_call_update", toolCallId=call, status="completed")

def large(turn, rng, name):
    turn.say("x" * rng.choice([20_000, 20_000, 70_000, 300_000, 1_100_000]))
    time.sleep(0.15)

def short(turn, rng, name):
    if rng.random() < 0.2:
        turn.update("current_mode_update", currentModeId=rng.choice(["plan", "default"]))

def talk_on(turn, rng, name):
    def talk():
        for number in range(10):
            time.sleep(0.01)
            turn.say(f"after {name} {number} ")
    threads.append(threading.Thread(target=talk))
    threads[-1].start()

def fall_silent(turn, rng, name):
    for thread in threads:
        thread.join()

def cancelled(turn, rng, name):
    turn.wait_for_cancel()

def approvals(turn, rng, name):
    def ask(call_id):
        call = {"toolCallId": call_id, "title": "Do it", "kind": "execute"}
        turn.update("tool_call", status="pending", **call)
        response = request("session/request_permission", sessionId=turn.session_id, toolCall=call, options=OPTIONS)
        turn.update("tool_call_update", toolCallId=call_id, status="completed", rawOutput=response.get("result"))
    askers = [threading.Thread(target=ask, args=(f"{name}-{number}",)) for number in range(rng.randint(1, 2))]
    for step in ("start", "join"):
        for asker in askers:
            getattr(asker, step)()

def files(turn, rng, name):
    path, content = Path(name).resolve(), name * rng.choice([1, 500, 10_000])
    written = request("fs/write_text_file", sessionId=turn.session_id, path=str(path), content=content)
    if "error" in written:
        assert written["error"]["data"]["reason"] == "interrupted", written
    else:
        assert path.read_text() == content
        read = request("fs/read_text_file", sessionId=turn.session_id, path=str(path))
        assert read.get("result") == {"content": content}, str(read)[:500]

def spawn(turn, rng, name):
    while True:
        with contextlib.suppress(OSError, ValueError):  # the daemon is away
            assert "error" in gateway("leases.list"), "it was taken for an operator"
            task = f"!work(session_id, 'help_out', 'for-{name}')"
            assert "result" in (spawned := gateway("sessions.spawn", task=task, idempotencyKey=name)), spawned
            return
        time.sleep(0.02)

def help_out(turn, rng, name):
    turn.say("the child's last words")
"""


def prompt_for(job, name):
    return f"!work(session_id, {job!r}, {name!r})"
