"""The options of every command that can reach a host."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from gapscope.remote.request import Request, SshOptions
from gapscope.remote.target import read_hosts_file


def _option(*names: str, **settings: Any) -> Any:
    return typer.Option(*names, rich_help_panel="Remote hosts", show_default=False, **settings)


HostsFile = Annotated[
    Path | None, _option("--hosts", metavar="FILE", help="Read more hosts from a file, one a line.")
]
Port = Annotated[int | None, _option("-p", "--port", min=1, max=65535, metavar="PORT", help="SSH port.")]
Identity = Annotated[
    list[Path] | None, _option("-i", "--identity", metavar="FILE", help="Private key; may be repeated.")
]
Jump = Annotated[
    str | None, _option("-J", "--jump", metavar="HOSTS", help="Jump hosts: user@host:port, comma-separated.")
]
SshConfig = Annotated[
    Path | None, _option("-F", "--ssh-config", metavar="FILE", help="Use this file as the ssh config.")
]
Sudo = Annotated[bool, _option("--sudo", metavar="", help="Read the log as root, through sudo.")]
AcceptNew = Annotated[
    bool,
    _option(
        "--accept-new", metavar="", help="Trust a host key not seen before. A changed key is still refused."
    ),
]
Unit = Annotated[str | None, _option("--unit", metavar="NAME", help="Read this systemd unit's journal.")]
Container = Annotated[
    str | None, _option("--container", metavar="NAME", help="Read this Docker container's log.")
]


@dataclass(frozen=True)
class SshFlags:
    """A command's parameter `reach` stands for these flags."""

    hosts: HostsFile = None
    port: Port = None
    identity: Identity = None
    jump: Jump = None
    ssh_config: SshConfig = None
    sudo: Sudo = False
    accept_new: AcceptNew = False
    unit: Unit = None
    container: Container = None

    def listed_hosts(self) -> list[str]:
        return read_hosts_file(self.hosts) if self.hosts else []

    def request(self, **more: Any) -> Request:
        ssh = SshOptions(self.port, tuple(self.identity or ()), self.jump, self.ssh_config, self.accept_new)
        return Request(ssh, sudo=self.sudo, unit=self.unit, container=self.container, **more)
