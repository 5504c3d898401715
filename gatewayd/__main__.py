"""The `gatewayd` command. `acp`, `mcp` and `serve` do without the CLI library, to save time and memory."""

import sys

from gatewayd.errors import GatewayError
lazy from gatewayd.cli.main import run
lazy from gatewayd.client import bridge, mcp_pipe
lazy from gatewayd.daemon.main import main as serve


def main() -> None:
    command, arguments = sys.argv[1:2], sys.argv[2:]
    try:
        if command == ["acp"]:
            bridge.main(arguments)
        elif command == ["mcp"]:
            mcp_pipe.main(arguments)
        elif command == ["serve"]:
            serve(arguments)
        else:
            run()
    except GatewayError as error:
        sys.exit(f"gatewayd: {error.message}")
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
