"""The editor's script. A step asserts that it did what it is for, so that two equal failures do not pass."""

import asyncio
import contextlib
import json
import re
from collections.abc import Callable
from typing import NamedTuple

from gatewayd.shapes import dig
from tests.interop.agents import AGENTS
from tests.interop.differential.editors import air
from tests.interop.differential.play import ELICIT, advertised_in, text
from tests.interop.editor import PATIENCE, QUESTION, REQUEST_PERMISSION, allow_once, until_said
from tests.support.client import RpcError, refusal

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
SILENCE = "UklGRiQAAABXQVZFZm10IBAAAAABAAEAQB8AAEAfAAABAAgAZGF0YQAAAAA="
MODELS = {
    "claude": ("default", "haiku"),
    "opencode": ("mock/mock", "mock/other"),
    "codex": ("gpt-5.5", "gpt-5.6-luna"),
    "gemini": ("gemini-2.5-flash", "gemini-2.5-pro"),
}
# Each agent's name for a mode that it does not start in, and in which `touch` works unasked.
UNASKED = {"claude": "acceptEdits", "opencode": "trusting", "codex": "agent-full-access", "gemini": "yolo"}


class Step(NamedTuple):
    play: Callable
    covers: tuple[str, ...]
    agents: tuple[str, ...]
    always: bool


STEPS = []


def step(*covers, agents=tuple(AGENTS), always=False):
    """It is played if the first capability that it covers is advertised."""
    return lambda function: STEPS.append(Step(function, covers, agents, always or not covers)) or function


async def perform(play):
    """The record of each step, and the capabilities that were advertised and that no step tried."""
    record, covered = {}, set()
    for each in STEPS:
        if play.agent in each.agents and (each.always or play.offers(each.covers[0])):
            async with asyncio.timeout(PATIENCE):
                await each.play(play)
            record[each.play.__name__] = play.take()
            covered |= set(each.covers)
    return record, advertised_in(play.initialized) - covered


@contextlib.contextmanager
def where_provided(play, capability):
    """gatewayd provides some methods for an agent that lacks them."""
    try:
        yield
    except RpcError as error:
        if play.offers(capability) or error.code != -32601:
            raise


# Before any thread


@step("air.version", always=True)
async def initialize(play):
    await play.connect()


@step("authMethods.terminal", "authMethods.terminal-auth")
async def terminal_log_in(play):
    """The real log-in needs a browser, so this asks the program that would do it for its version."""
    method = next(method for method in play.initialized["authMethods"] if method.get("type") == "terminal")
    commands = [[*play.routes.command(bare=play.bare), *method["args"]]]
    if older := dig(method, "_meta", "terminal-auth"):
        commands.append([older["command"], *older["args"]])
    for command in commands:
        process = await asyncio.create_subprocess_exec(
            *command, "--version", env=play.routes.env, stdin=asyncio.subprocess.DEVNULL, stdout=asyncio.subprocess.PIPE
        )
        assert b"(Claude Code)" in (await process.communicate())[0]


@step("authMethods.terminal-auth", agents=("opencode",))
async def terminal_log_in_by_name(play):
    """It names a program on the editor's PATH, which runs without gatewayd."""
    [method] = play.initialized["authMethods"]
    assert method["_meta"]["terminal-auth"]["command"] == "opencode"
    await play.editor.call("authenticate", methodId=method["id"])


@step("auth.status", "_meta.authStatus")
async def account_status(play):
    await play.editor.call("auth/status")
    await play.editor.message("_auth/status_update")


@step("quota")
async def quota(play):
    await play.editor.call("quota/status")


@step("air.knownModels")
async def known_models(play):
    assert (await play.editor.call("_providers/models"))["knownModels"]


@step("air.codexHooks")
async def hooks(play):
    await play.editor.call("_codex/hooks/list", cwd=str(play.cwd))


# The first thread


def first_thread_setup(play):
    setup = {"cwd": str(play.cwd), "mcpServers": play.mcp_servers("http", "sse")}
    if play.offers("sessionCapabilities.additionalDirectories"):
        (extra := play.routes.daemon.root / "extra").mkdir(exist_ok=True)
        setup["additionalDirectories"] = [str(extra)]
    if play.offers("sessionCapabilities.systemPrompt") or play.offers("sessionCapabilities.systemPrompt.mode.override"):
        setup["systemPrompt"] = {"mode": "append", "content": [text("Be terse.")]}
    if play.offers("air.customInstructions"):
        setup["_meta"] = air(customInstructions="Be kind.")
    return setup


@step("air.recommendedValue", always=True)
async def new(play):
    (commands := play.cwd / ".claude/commands").mkdir(parents=True)
    (commands / "greet.md").write_text("say greeted")
    await play.new("first", **first_thread_setup(play))
    assert play.editor_was_sent("recommendedValue") == play.offers("air.recommendedValue")


@step(
    "sessionCapabilities.additionalDirectories",
    "sessionCapabilities.systemPrompt",
    "air.customInstructions",
    always=True,
)
async def prompt(play):
    assert await play.turn("say pineapple") == "pineapple"
    for field, words in {"additionalDirectories": "/extra", "systemPrompt": "Be terse.", "_meta": "Be kind."}.items():
        assert play.model_was_sent(words) or field not in first_thread_setup(play), field


@step("promptCapabilities.image")
async def image(play):
    await play.turn("say seen", {"type": "image", "mimeType": "image/png", "data": PIXEL})
    assert play.model_was_sent("image/png")


@step("promptCapabilities.audio")
async def audio(play):
    await play.turn("say heard", {"type": "audio", "mimeType": "audio/wav", "data": SILENCE})
    assert play.model_was_sent(SILENCE)


@step("promptCapabilities.embeddedContext")
async def mention(play):
    resource = {"uri": (play.cwd / "draft.txt").as_uri(), "mimeType": "text/plain", "text": "Words of a draft."}
    await play.turn("say read", {"type": "resource", "resource": resource})
    assert play.model_was_sent("Words of a draft.")


@step("mcpCapabilities.http")
async def mcp_over_http(play):
    if play.agent == "codex":  # it keeps MCP tools from the model until the model looks for them
        await play.turn("search greets guest")
    assert "Hello, Ada." in await play.use_tool("greet_http", {})


@step("mcpCapabilities.sse")
async def mcp_over_sse(play):
    assert "Hello, Ada." in await play.use_tool("greet_sse", {})


@step("air.rawInputRendering", always=True)
async def permission_given(play):
    asked = len(play.editor.messages(REQUEST_PERMISSION))
    assert "made-42" in await play.turn("run: echo made-$((6 * 7)) | tee proof")
    assert len(play.editor.messages(REQUEST_PERMISSION)) == asked + 1


def refuse(params):
    option = next(option for option in params["options"] if option["kind"] == "reject_once")
    return {"outcome": {"outcome": "selected", "optionId": option["optionId"]}}


async def asked_to_run(play, command):
    """The turn, and its permission request, which is not answered."""
    del play.editor.handlers[REQUEST_PERMISSION]
    asked = len(play.editor.messages(REQUEST_PERMISSION))
    turn = await play.start(f"run: {command}")
    request = await play.editor.message(REQUEST_PERMISSION, asked)
    play.editor.handlers[REQUEST_PERMISSION] = allow_once
    return turn, request


@step()
async def permission_refused(play):
    turn, request = await asked_to_run(play, "touch refused")
    await play.editor.answer(request, refuse(request["params"]))
    await turn
    assert not (play.cwd / "refused").exists()


@step("air.diffPatch", "air.agentFileChangeReport", always=True)
async def edit(play):
    file = play.cwd / "notes.txt"
    meta = air(agentFileChangeReportRequest={"version": 1, "requestId": "report"})
    params = {"_meta": meta} if play.offers("air.agentFileChangeReport") else {}
    patch = "*** Begin Patch\n*** Add File: notes.txt\n+written\n*** End Patch"
    tool, arguments = {
        "claude": ("Write", {"file_path": str(file), "content": "written\n"}),
        "opencode": ("write", {"filePath": str(file), "content": "written\n"}),
        "codex": ("exec_command", {"cmd": f"apply_patch <<'END'\n{patch}\nEND"}),
        "gemini": ("write_file", {"file_path": str(file), "content": "written\n"}),
    }[play.agent]
    await play.use_tool(tool, arguments, **params)
    assert file.read_text() == "written\n"
    if params:
        await play.until_update("session_info_update", having="agentFileChangeReport")


@step(agents=("gemini",))
async def unsaved_buffer(play):
    """The others read the disk."""
    (file := play.cwd / "open.txt").write_text("saved words")
    change = {"file_path": str(file), "instruction": "Change it.", "old_string": "words", "new_string": "deeds"}
    await play.use_tool("replace", change)
    assert file.read_text() == "unsaved deeds"


@step(agents=("claude", "codex"))
async def question(play):
    """OpenCode and Gemini give the model no way to ask one."""
    if play.agent == "claude":
        answer = await play.use_tool("AskUserQuestion", {"questions": [QUESTION]})
    else:  # it passes on an MCP server's
        answer = await play.use_tool("ask_http", {})
    assert "Red" in answer
    assert play.editor.messages(ELICIT)


@step("air.planContentDelta")
async def codex_plan(play):
    await play.call("session/set_config_option", configId="collaboration_mode", value="plan")
    play.editor.handlers[REQUEST_PERMISSION] = refuse
    await (await play.start("say <proposed_plan>\nPaint it.\n</proposed_plan>"))
    play.editor.handlers[REQUEST_PERMISSION] = allow_once
    assert play.editor_was_sent('"contentDelta"') or play.editor.updates("plan_update")
    await play.call("session/set_config_option", configId="collaboration_mode", value="default")


@step("air.planFile")
async def claude_plan(play):
    await play.call("session/set_mode", modeId="plan")
    await play.turn("say planning")
    file = re.search(r"/[\w/.-]+/plans/[\w-]+\.md", json.dumps(play.last_request()))[0]
    await play.use_tool("Write", {"file_path": file, "content": "Paint it."})
    play.editor.handlers[REQUEST_PERMISSION] = refuse
    await (await play.start("call ExitPlanMode {}"))
    play.editor.handlers[REQUEST_PERMISSION] = allow_once
    assert file in json.dumps(play.editor.messages(REQUEST_PERMISSION)[-1])
    await play.call("session/set_mode", modeId="default")


@step()
async def cancel(play):
    turn = await play.start(f"hold work until {play.cwd / 'never'}")
    await until_said(play.editor, "work begins.")
    await play.editor.notify("session/cancel", sessionId=play.threads["first"])
    assert (await turn)["stopReason"] == "cancelled"


@step()
async def cancel_while_asked(play):
    turn, request = await asked_to_run(play, "touch cancelled")
    await play.editor.notify("session/cancel", sessionId=play.threads["first"])
    if play.agent in ("claude", "codex") or not play.bare:  # these withdraw it, unless the answer comes first
        await play.editor.message("$/cancel_request")
    await play.editor.answer(request, {"outcome": {"outcome": "cancelled"}})
    await turn
    assert not (play.cwd / "cancelled").exists()


@step("_meta.steering.supported")
async def steer(play):
    turn = await play.start(f"hold steering until {play.cwd / 'steered'}")
    await until_said(play.editor, "steering begins.")
    assert (await play.call("_session/steering", prompt=[text("say turned")]))["outcome"] == "injected"
    (play.cwd / "steered").touch()
    await turn
    assert play.editor.text().endswith("turned")


@step("_meta.claudeCode.promptQueueing")
async def queue(play):
    first = await play.start(f"hold queueing until {play.cwd / 'queued'}")
    await until_said(play.editor, "queueing begins.")
    second = await play.start("say behind")
    await play.editor.call("auth/status")  # by its answer, the prompt has been read
    (play.cwd / "queued").touch()
    assert [(await turn)["stopReason"] for turn in (first, second)] == ["end_turn", "end_turn"]


@step("air.asyncTasks")
async def background_task(play):
    tool, arguments = {
        "claude": ("Bash", {"command": "tail -f /dev/null", "run_in_background": True}),
        "codex": ("exec_command", {"cmd": "tail -f /dev/null", "yield_time_ms": 250}),
    }[play.agent]
    await play.use_tool(tool, arguments)
    task = await play.until_update("async_task_spawned")
    assert (await play.call("_session/async_task/stop", asyncTaskId=task["asyncTaskId"]))["stopped"]
    await play.until_update("async_task_state_update", having="stopped")
    if play.agent == "codex":  # its call ends a moment later
        await play.until_update("tool_call_update", having="exit_code", about=task["asyncTaskId"])


@step("air.sessionFailure", always=True)
async def model_error(play):
    play.routes.server.refusing = True
    with contextlib.suppress(RpcError):
        await (await play.start("say nothing"))
    play.routes.server.refusing = False
    assert play.editor_was_sent("Refused.")
    assert play.editor_was_sent('"sessionFailure": {') == play.offers("air.sessionFailure")


GOAL_ACTIONS = [f"air.goal.actions.{action}" for action in ("set", "pause", "resume", "clear")]


@step("air.goal.version", "air.goal.controlMethod", *GOAL_ACTIONS)
async def goal(play):
    """The model refuses, or the agent would pursue it for ever."""
    play.routes.server.refusing = True
    for action in (name.rpartition(".")[2] for name in GOAL_ACTIONS if play.offers(name)):
        await play.call("_session/goal", action=action, **({"objective": "Paint the shed."} if action == "set" else {}))
    play.routes.server.refusing = False
    await play.until_update("session_info_update", having="Paint the shed.")
    await play.until_update("session_info_update", having='"goal": null')


@step()
async def slash_command(play):
    command = {"claude": "/greet", "opencode": "/init", "codex": "/skills", "gemini": "/memory list"}[play.agent]
    await play.until_update("available_commands_update", having=f'"name": "{command[1:].split()[0]}"')
    assert await play.turn(command)


async def choose_model(play, name):
    if "configOptions" in play.opened["first"]:
        await play.call("session/set_config_option", configId="model", value=name)
    else:
        await play.call("session/set_model", modelId=name)


@step()
async def model(play):
    usual, other = MODELS[play.agent]
    await choose_model(play, other)
    await play.turn("say changed")
    request = play.last_request()
    assert other.removeprefix("mock/") in request["body"].get("model", request["endpoint"])
    await choose_model(play, usual)


async def choose_mode(play):
    if "modes" in play.opened["first"]:
        await play.call("session/set_mode", modeId=UNASKED[play.agent])
    else:
        await play.call("session/set_config_option", configId="mode", value=UNASKED[play.agent])


@step()
async def mode(play):
    await choose_mode(play)
    asked = len(play.editor.messages(REQUEST_PERMISSION))
    await play.turn("sandboxed: touch unasked")
    assert (play.cwd / "unasked").exists()
    assert len(play.editor.messages(REQUEST_PERMISSION)) == asked


# The next day


@step()
async def reconnect(play):
    await play.quit()
    for thread in play.threads:
        await play.sleep(thread)
    await play.connect()


async def listed(play):
    return {each["sessionId"] for each in (await play.editor.call("session/list", cwd=str(play.cwd)))["sessions"]}


@step("sessionCapabilities.list", always=True)
async def list_threads(play):
    with where_provided(play, "sessionCapabilities.list"):
        assert await listed(play) == set(play.threads.values())


@step("loadSession")
async def load(play):
    await play.call("session/load", **first_thread_setup(play))
    assert "pineapple" in play.editor.text()
    if not play.bare:  # the rest of its replay is compared with what was sent live
        replayed = [update["content"] for update in play.editor.updates("user_message_chunk")]
        assert replayed == play.prompted()
    await play.until_update("available_commands_update")


@step()
async def prompt_after_load(play):
    await choose_mode(play)  # a bare agent has forgotten it
    assert await play.turn("recall") == "first: say pineapple"


@step("sessionCapabilities.title", always=True)
async def rename(play):
    with where_provided(play, "sessionCapabilities.title"):
        await play.call("session/set_title", title="Renamed")
        await play.until_update("session_info_update", having="Renamed")


@step("air.sessionWriterGuard")
async def second_writer(play):
    other = await play.routes.connect(bare=True)
    await other.initialize()
    await other.load(await play.agents_id_of("first"))
    assert (await refusal(await play.start("say both"))).reason == "thread_active_writer"
    await play.routes.quit(other)


@step()
async def reconnect_again(play):
    await reconnect(play)


@step("sessionCapabilities.resume", always=True)
async def resume(play):
    with where_provided(play, "sessionCapabilities.resume"):
        await play.call("session/resume", **first_thread_setup(play))
        await prompt_after_load(play)


@step("sessionCapabilities.fork", always=True)
async def fork(play):
    with where_provided(play, "sessionCapabilities.fork"):
        play.threads["fork"] = (await play.call("session/fork", **first_thread_setup(play)))["sessionId"]
        assert (await (await play.start("recall", thread="fork")))["stopReason"] == "end_turn"
        assert play.model_was_sent("say pineapple")
        if play.offers("sessionCapabilities.delete"):  # bare Codex deletes no thread that has a fork
            await play.call("session/delete", "fork")


@step("sessionCapabilities.delete", always=True)
async def delete(play):
    with where_provided(play, "sessionCapabilities.delete"):
        await play.call("session/delete")
        assert play.threads["first"] not in await listed(play)
        await refusal(play.call("session/load", **first_thread_setup(play)))


# Other accounts, each with a thread that sleeps and wakes


async def thread_on(play, name, **params):
    """The thread must be served at the endpoint of that name, with the key of that name."""
    await play.new(name, **params)
    for words, answer in ((f"say {name}", name), ("recall", f"first: say {name}")):
        assert await play.turn(words, thread=name) == answer
        request = play.last_request()
        assert request["endpoint"].startswith(f"/{name}/")
        assert request["keys"]["x-api-key"] == f"made-up-{name}-key"
        if words != "recall":
            await play.sleep(name)


def endpoint(play, name):
    path = "/v1" if play.agent == "codex" else ""
    headers = {"X-Api-Key": f"made-up-{name}-key"}
    return {"baseUrl": f"{play.routes.server.url}/{name}{path}", "headers": headers}


@step("authMethods.api-key")
async def key_log_in(play):
    if play.agent == "codex":  # or it would also withdraw the quota that this process has reported
        await reconnect(play)
    key = "made-up-second-key"
    method = next(method for method in play.initialized["authMethods"] if "api-key" in method.get("_meta", {}))
    meta = {"api-key": {"apiKey": key} if play.agent == "codex" else key}
    await play.editor.call("authenticate", methodId=method["id"], _meta=meta)
    await play.new("keyed")
    await play.turn("say keyed", thread="keyed")
    assert key in json.dumps(play.last_request()["keys"])


@step("authMethods.gateway")
async def gateway_log_in(play):
    await reconnect(play)
    await play.editor.call("authenticate", methodId="gateway", _meta={"gateway": endpoint(play, "gateway")})
    await thread_on(play, "gateway")


@step("providers", "air.modelList", "sessionCapabilities.systemPrompt.mode.override")
async def provider(play):
    await reconnect(play)
    [listed, *_] = (await play.editor.call("providers/list"))["providers"]
    choice = {"providerId": listed["providerId"], "apiType": listed["supported"][0], **endpoint(play, "provider")}
    if play.offers("air.modelList"):
        choice["_meta"] = air(modelList={"revision": 1})
    for method, params in (("set", choice), ("disable", {"providerId": choice["providerId"]}), ("set", choice)):
        await play.editor.call(f"providers/{method}", **params)
        assert ("/provider" in json.dumps(await play.editor.call("providers/list"))) == (method == "set")
    overrides = play.offers("sessionCapabilities.systemPrompt.mode.override")
    params = {"systemPrompt": {"mode": "override", "content": [text("Only this.")]}} if overrides else {}
    await play.new("unused")  # it takes the process that was told of the provider
    await thread_on(play, "provider", **params)
    assert play.model_was_sent("Only this.") == overrides
    assert {"claude": "Listed ", "codex": "claude-opus"}[play.agent] in json.dumps(play.opened["provider"])


@step(agents=("opencode",))
async def second_thread(play):
    """It has no other account to choose."""
    await play.new("second", mcpServers=play.mcp_servers("http", "sse"))  # it shares them between threads anyway
    await play.turn("say second", thread="second")
    await play.sleep("second")
    assert await play.turn("recall", thread="second") == "first: say second"


@step(agents=("codex", "opencode"))
async def second_prompt(play):
    """They queue it without advertising that. It comes last, as the two conversations differ from here on."""
    thread = list(play.threads)[-1]
    first = await play.start(f"hold earlier until {play.cwd / 'later'}", thread=thread)
    await until_said(play.editor, "earlier begins.")
    second = await play.start("say later", thread=thread)
    await listed(play)  # by its answer, the prompt has been read
    (play.cwd / "later").touch()
    await first
    await second
    assert play.editor.text().endswith("later")


@step("auth.logout")
async def log_out(play):
    await reconnect(play)
    await play.editor.call("logout")
    await play.editor.call("auth/status")
