"""A swarm supports what containers on hosts do."""

from ..hosts.profile import HostsProfile


class SwarmProfile(HostsProfile):
    pass
