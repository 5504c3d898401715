"""The table of ACP's methods. A process inside an agent's tree may call none of them."""

from gatewayd.api.table import Table

ACP_METHODS = Table()
acp_method = ACP_METHODS.add
