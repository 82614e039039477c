title: What trainup's own checks find
source: trainup, the launcher
# The same words after "Warning: " belong to a run that went on.
failures:
  nodes-cannot-connect:
    signs:
      - [A firewall or a route is in the way, "^(?!.*[Ww]arning: )"]
      - [so a firewall or a route is in the way]
    cause: A node that is up does not take connections from another.
    remedy: Look at `iptables -S`, `nft list ruleset` or `ufw status` on both, and on Kubernetes at the NetworkPolicies.
  one-way-loss:
    signs:
      - ["are lost, while the other way works", "^(?!.*[Ww]arning: )"]
    cause: Packets between two hosts get through in one direction only.
    remedy: "`tcpdump` on the receiver shows whether they arrive. If they do, its firewall or rp_filter drops them."
  mtu-black-hole:
    signs:
      - [but large ones are lost, "^(?!.*[Ww]arning: )"]
    cause: The path drops packets that the hosts' MTU allows, and tells nobody. This is an MTU black hole.
    remedy: Give the hosts, the switches and any overlay one MTU. On virtual machines, also try turning checksum offload off.
  port-leads-to-sshd:
    signs:
      - [an SSH server answers there, "^(?!.*([Ww]arning|Waiting): )"]
    cause: A port of the run leads to an SSH server.
    remedy: "`ss -ltnp` and `iptables -t nat -S` on that host show why. A run's ports are normally between 20000 and 29399."
  forced-interface-is-wrong:
    signs:
      - ["_SOCKET_IFNAME=", "^(?!.*[Ww]arning: ).*( names no interface| makes .* listen at .* cannot reach)"]
    cause: The job's env or image forces a network interface that a host lacks, or that the others cannot reach.
    remedy: Names differ between hosts, and `ip -br addr` lists them.
  output-disk-full:
    signs:
      - [the disk of the output folder, "^(?!.*[Ww]arning: ).* is full"]
    cause: The run could not have saved anything.
    remedy: Outputs outlive `destroy`, so those of earlier executions may be what fills it.
  exited-early:
    signs:
      - [exited with code 0 while other ranks were still at work.]
    cause: A rank ended its script without an error, and its peers then missed it in a collective.
    remedy: Look for an exit, a return or a break that only that rank takes, and check that all ranks have as many batches.
  own-group:
    signs:
      - ["has formed a group of its own, without the other nodes"]
    cause: The job's command starts a launcher that knows of only one node, so each node would train a model of its own.
    remedy: Name the Python file under script, or leave --standalone and --nnodes out of torchrun's options. If the nodes are meant to work apart, set checks to false.
  stalled:
    level: symptom
    signs:
      - ["The run stalled: no node printed anything"]
    cause: The ranks lived, but were silent for longer than stallAfter. They wait for each other or for data, or print too seldom.
    remedy: "`trainup inspect JOB` shows where each rank waits, and a stalled run keeps that beside its logs. If the script is only quiet, raise stallAfter."
  node-lost:
    level: symptom
    signs:
      - [it has been silent for, '(Lost node|lost node 0) ']
    cause: A machine stopped answering in the middle of the run. It went down, was cut off, or froze for lack of memory.
    remedy: Look at its `uptime`, its `dmesg` and its link. With restarts, the run goes on if the machine is back within its rejoinTimeout.
