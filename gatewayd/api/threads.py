"""Methods for the threads that an agent has made without gatewayd."""

from gatewayd.access.client import Client
from gatewayd.api.call import Call
from gatewayd.api.table import Params, Text, method
from gatewayd.codec import Model
from gatewayd.control.overview import Row
from gatewayd.control.threads import Thread, thread_of
from gatewayd.errors import Refused
from gatewayd.names import absolute_directory


class ThreadsParams(Params, kw_only=True):
    agent_id: str | None = None
    cwd: str | None = None


class ThreadList(Model):
    agent_id: str
    threads: list[Thread]


@method("sessions.threads", changes=True)  # it starts the agent
async def list_threads(call: Call, params: ThreadsParams) -> ThreadList:
    """The agent's own threads that gatewayd does not have, newest first."""
    client = _client_for(call, params)
    listed = await call.gateway.threads.unadopted(client, params.cwd and absolute_directory(params.cwd), [])
    return ThreadList(str(client.agent_id), sorted(map(thread_of, listed), key=lambda thread: -thread.updated_at))


class AdoptParams(ThreadsParams, kw_only=True):
    thread_id: Text


@method("sessions.adopt", changes=True)
async def adopt(call: Call, params: AdoptParams) -> Row:
    """Make a session of one, with the history that the agent replays. Adopting it again gives the same session."""
    session = await call.gateway.threads.adopt(_client_for(call, params), params.thread_id, params.cwd)
    return call.gateway.overview.row(session.record)


def _client_for(call: Call, params: ThreadsParams) -> Client:
    if call.requester:
        raise Refused(
            "forbidden", "An agent's own threads are in no session's tree, so this takes no `requesterSessionKey`."
        )
    return call.client.for_agent(call.agent(params.agent_id)[0])
