"""The files and the environment that a RabbitMQ node is started with."""

import os
import secrets
from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel, Field

from inturn.dev.broker.process import LOOPBACK

USER = "inturn"


class Identity(BaseModel):
    """What makes a node the same node on its next start. A cluster's nodes share password and cookie."""

    node: str = "inturn@localhost"
    password: str = Field(default_factory=lambda: secrets.token_hex(16), repr=False)
    cookie: str = Field(default_factory=lambda: secrets.token_hex(32), repr=False)
    amqp_port: int = 0
    tls_port: int = 0
    management_port: int = 0
    distribution_port: int = 0
    epmd_port: int = 0


def shared_config_dir() -> Path:
    """The project's `rabbitmq/` folder: inside the package in a wheel, else in the checkout."""
    here = Path(__file__).resolve().parent
    packaged = here / "rabbitmq"
    return packaged if packaged.is_dir() else here.parents[3] / "rabbitmq"


def write_private(path: Path, text: str) -> None:
    """Replace a file in one move, with one that only its owner can read."""
    draft = path.with_name(f"{path.name}.new")
    draft.touch(mode=0o600)
    draft.write_text(text, encoding="utf-8")
    draft.replace(path)


def has_management(plugins: Sequence[str] | None) -> bool:
    return plugins is None or "rabbitmq_management" in plugins


def has_tls(config: Sequence[str]) -> bool:
    return any(line.startswith("ssl_options.") for line in config)


def write_config(home: Path, identity: Identity, extra: Sequence[str], plugins: Sequence[str] | None) -> None:
    shared = shared_config_dir()
    lines = [
        (shared / "rabbitmq.conf").read_text(encoding="utf-8"),
        f"listeners.tcp.default = {LOOPBACK}:{identity.amqp_port}",
        f"distribution.listener.interface = {LOOPBACK}",
        "log.console.use_colors = off",
        "disk_free_limit.absolute = 100MB",  # a nearly full laptop should still run the demo
        f"default_user = {USER}",
        f"default_pass = {identity.password}",
    ]
    if has_management(plugins):
        lines += [f"management.tcp.ip = {LOOPBACK}", f"management.tcp.port = {identity.management_port}"]
    if has_tls(extra):
        lines.append(f"listeners.ssl.default = {LOOPBACK}:{identity.tls_port}")
    write_private(home / "rabbitmq.conf", "\n".join([*lines, *extra, ""]))
    write_private(home / ".erlang.cookie", identity.cookie)
    write_private(
        home / "enabled_plugins",
        (shared / "enabled_plugins").read_text() if plugins is None else f"[{','.join(plugins)}].\n",
    )
    for name in ("advanced.config", "rabbitmq-env.conf"):
        write_private(home / name, (shared / name).read_text(encoding="utf-8"))


def environment(prefix: Path, home: Path, identity: Identity) -> dict[str, str]:
    """Built from nothing, so that settings meant for another RabbitMQ on this machine have no effect."""
    return {
        "PATH": f"{prefix / 'bin'}{os.pathsep}{os.environ.get('PATH', os.defpath)}",
        "HOME": str(home),
        # Also reaches rabbitmqctl and the short-lived Erlang nodes that a boot starts.
        "ERL_AFLAGS": "+fnu -start_epmd false -kernel inet_dist_use_interface {127,0,0,1}",
        "ERL_CRASH_DUMP_SECONDS": "0",
        "ERL_EPMD_ADDRESS": LOOPBACK,
        "ERL_EPMD_PORT": str(identity.epmd_port),
        "RABBITMQ_NODENAME": identity.node,
        "RABBITMQ_DIST_PORT": str(identity.distribution_port),
        "RABBITMQ_CONFIG_FILE": str(home / "rabbitmq.conf"),
        "RABBITMQ_ADVANCED_CONFIG_FILE": str(home / "advanced.config"),
        "RABBITMQ_CONF_ENV_FILE": str(home / "rabbitmq-env.conf"),
        "RABBITMQ_ENABLED_PLUGINS_FILE": str(home / "enabled_plugins"),
        "RABBITMQ_MNESIA_BASE": str(home / "data"),
        "RABBITMQ_LOG_BASE": str(home),
        # Makes the start script replace itself with the Erlang VM, so that signals and the pid are the VM's.
        "RABBITMQ_ALLOW_INPUT": "1",
    }
