"""Whether this version can start on a config and a state directory. It changes nothing, and takes no lock."""

import importlib
import os

from gatewayd.backend import Backend, load_backend
from gatewayd.config import Config, Settings, bad_config, load_config
from gatewayd.control.agents.catalogue import Catalogue
from gatewayd.daemon import bequest, tcp
from gatewayd.daemon.options import ServeOptions
from gatewayd.paths import Paths
from gatewayd.store.database import check_format


def check_taking_over(options: ServeOptions, described: bytes) -> None:
    """Raises what the start would. `described` is the running daemon's bequest."""
    port, paths = bequest.parse(described).port, options.paths
    for part in ("serve", "metrics"):  # between them, all that a daemon loads
        importlib.import_module(f"gatewayd.daemon.{part}")
    config = load_config(paths)
    check_agents(paths, config, load_backend())
    if os.path.exists(paths.database):
        check_format(paths.database)
    listen = options.listen or config.listen
    if address := tcp.address_of(listen, config.web):
        tcp.tls_context(config.web)
        if not (port and tcp.still_serves(port, listen, address)):
            in_our_own_way = port and port.number == address.port  # then only the host can be tried
            tcp.bind(address._replace(port=0) if in_our_own_way else address, chosen=listen is not None).close()


def check_agents(paths: Paths, config: Config, backend: Backend | type[Backend]) -> None:
    well_known = backend.catalogue(paths.state_dir)
    catalogue = Catalogue(Settings(config), well_known)
    for name, agent in config.agents.items():
        if agent.command is None and catalogue.resolve(name) not in well_known:
            raise bad_config(paths, f"agents.{name}: Expected a `command`, as this is not a well-known agent")
        if len(keys := catalogue.config_keys(name)) > 1:
            raise bad_config(paths, f"agents.{keys[0]} and agents.{keys[1]} are the same agent; keep one of them")
    known = catalogue.ids()
    if config.default_agent is not None and catalogue.resolve(config.default_agent) not in known:
        raise bad_config(paths, f"default_agent: Expected one of {', '.join(known)}, got {config.default_agent!r}")
