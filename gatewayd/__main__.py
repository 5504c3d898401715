"""The `gatewayd` command. Editors and agents wait for `acp` and `mcp`, so those two start without the CLI library."""

import sys

from gatewayd.errors import GatewayError
lazy from gatewayd.cli.main import run
lazy from gatewayd.client import bridge, mcp_pipe


def main() -> None:
    command, arguments = sys.argv[1:2], sys.argv[2:]
    try:
        if command == ["acp"]:
            bridge.main(arguments)
        elif command == ["mcp"]:
            mcp_pipe.main(arguments)
        else:
            run()
    except GatewayError as error:
        sys.exit(f"gatewayd: {error.message}")
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
