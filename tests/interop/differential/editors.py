"""What two real editors say of themselves in `initialize`."""

# `client_capabilities_for_agent` in Zed's crates/agent_servers/src/acp.rs, with its beta features on.
ZED = {
    "clientInfo": {"name": "zed", "version": "1.0.0"},
    "clientCapabilities": {
        "fs": {"readTextFile": True, "writeTextFile": True},
        "terminal": True,
        "auth": {"terminal": True},
        "session": {"configOptions": {"boolean": {}}, "compaction": {}, "notices": {}},
        "elicitation": {"form": {}, "url": {}},
        "_meta": {"terminal_output": True, "terminal-auth": True},
    },
}

# JetBrains' client is not public. These are the names that claude-agent-acp (dist/air-extension.js) and codex-acp
# (dist/index.js) look for in its `_meta`, and the flag for which both offer their gateway log-in.
_AIR = """
    agentFileChangeReport asyncTasks backgroundSubagents codexHooks customInstructions diffPatch loadReplayEnd
    nativeSubagentSessions planContentDelta planFile rawInputRendering recommendedValue sessionArchive sessionBatchGet
    sessionFailure sessionIndex sessionListSubscribe sessionRename sessionRewind sessionTranscriptText sessionWorktrees
    sessionWriterGuard
"""
JETBRAINS = {
    "clientInfo": {"name": "JetBrains.Air", "version": "1.0.0"},
    "clientCapabilities": {
        "fs": {"readTextFile": True, "writeTextFile": True},
        "terminal": True,
        "auth": {"terminal": True, "_meta": {"gateway": True}},
        "plan": {},
        "elicitation": {"form": {}, "url": {}},
        "_meta": {"terminal_output_delta": True, "jetbrains": {"air": {"version": 1, "capabilities": _AIR.split()}}},
    },
}

EDITORS = {"zed": ZED, "jetbrains": JETBRAINS}


def air(**fields):
    """A request's `_meta`."""
    return {"jetbrains": {"air": {"version": 1, **fields}}}
