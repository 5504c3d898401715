"""What is known of the agent's own name for a session. Pure."""

from gatewayd.store.records import Identity


def merge_identity(current: Identity, seen: Identity) -> Identity:
    """Known ids overlay unknown ones, and a pending observation never changes a resolved identity."""
    if current.state == "resolved" and seen.state == "pending":
        return current
    acpx_session_id = seen.acpx_session_id or current.acpx_session_id
    agent_session_id = seen.agent_session_id or current.agent_session_id
    return Identity(
        state="resolved" if acpx_session_id or agent_session_id else current.state,
        source=seen.source,
        acpx_record_id=seen.acpx_record_id or current.acpx_record_id,
        acpx_session_id=acpx_session_id,
        agent_session_id=agent_session_id,
    )


def resume_session_id(identity: Identity) -> str | None:
    return identity.acpx_session_id or identity.agent_session_id
