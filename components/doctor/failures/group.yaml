title: Hangs and broken groups
failures:
  peer-went-away:
    level: echo
    signs:
      - [Connection closed by peer]
      - [Connection reset by peer, 'gloo|Read error|RuntimeError|Dist\w+Error']
      - [ncclRemoteError]
      - [NCCL communicator was aborted]
      - ["to recv, got 0 bytes", Error]
      - ["connectFullMesh failed"]
      - [Horovod has been shut down]
    cause: This rank only noticed that another had gone.
    remedy: The cause is in the log of the rank that failed first. If no log has one, a host was cut off or restarted.
    source: PyTorch 2.16, libtorch_cpu.so (Gloo) and libtorch_cuda.so; Horovod, common/common.h
  collective-timed-out:
    level: symptom
    signs:
      - [Watchdog caught collective operation timeout]
      - ["Timed out waiting ", '\d+ms for (send|recv) operation']
      - [failed to pass monitoredBarrier]
    cause: A rank waited for the others in vain. One of them died, took another branch of the code, or was slow; or large packets are lost.
    remedy: Look at the rank that reports no timeout. Check that all ranks make the same collective calls and have as many batches, and check the path's MTU.
    source: PyTorch 2.16, libtorch_cpu.so (Gloo) and libtorch_cuda.so
  killed:
    level: symptom
    signs:
      - ["exitcode: -9)"]
      - [Signal 9 (SIGKILL) received]
      - [was killed by SIGKILL]
      - ["is killed by signal: Killed"]
      - [return code = -9]
      - [on signal 9 (Killed)]
      - [with code 137]
      - ["Exit Code:", '\s137\b']
      - [non-zero exit (137)]
    cause: A process got SIGKILL. Unless somebody sent it, the machine or container ran out of memory.
    remedy: Look for the out-of-memory killer in `dmesg`. Give the job more memory, or use fewer ranks and data loader workers per node.
    source: PyTorch 2.16, torchrun and libtorch_python.so; DeepSpeed; Docker
  crashed:
    level: symptom
    signs:
      - ["exitcode: -11)"]
      - [was killed by SIGSEGV]
      - ["Fatal Python error: Segmentation fault"]
    cause: A rank crashed in native code, most often in an extension that was built for another torch or CUDA.
    remedy: Set PYTHONFAULTHANDLER=1 to see where, and rebuild or reinstall that extension.
    source: PyTorch 2.16, torchrun; CPython, faulthandler
  aborted-while-exiting:
    level: symptom
    signs:
      - [terminate called without an active exception]
    cause: A native thread was still at work while the process exited. Gloo's threads do that now and then, even after a script that went well.
    remedy: If the script had reached its end, its results are whole. Have it close its files, flush its output and finish with os._exit(0).
    source: libstdc++; https://github.com/pytorch/pytorch/issues/190489
  terminal-closed:
    signs:
      - [SignalException, 'got signal: 1\b']
      - [death signal, 'Received (1|Signals\.SIGHUP) ']
    cause: torchrun got SIGHUP, because the SSH connection or terminal that started it closed. nohup does not prevent that.
    remedy: Start it under tmux or setsid, or with trainup, whose runs outlive the connection.
    source: PyTorch, elastic/agent/server/api.py
  collectives-differ:
    signs:
      - [Detected mismatch between collectives on ranks]
      - [op.preamble.length <= op.nbytes]
      - [Received data size doesn't match expected size]
    cause: The ranks made different collective calls, or passed tensors of different sizes.
    remedy: Make every rank take the same path. TORCH_DISTRIBUTED_DEBUG=DETAIL names the calls.
    source: PyTorch 2.16, libtorch_cpu.so
  models-differ:
    signs:
      - [DDP expects same model across all ranks]
      - [appears not to match sizes of the same param in process 0]
    cause: The ranks built different models.
    remedy: Check that all nodes have the same code and settings, and that no layer's size depends on a rank's own data.
    source: PyTorch 2.16, libtorch_cpu.so
  unused-parameters:
    signs:
      - [Expected to have finished reduction in the prior iteration]
    cause: Some parameters got no gradient in a step, and DistributedDataParallel waited for them.
    remedy: Freeze or remove them, or pass find_unused_parameters=True.
    source: PyTorch 2.16, libtorch_cpu.so
  parameter-ready-twice:
    signs:
      - [Expected to mark a variable ready only once]
    cause: A parameter got its gradient twice in one step, usually through reentrant activation checkpointing.
    remedy: Pass use_reentrant=False to checkpoint(), or static_graph=True to DistributedDataParallel.
    source: PyTorch 2.16, libtorch_cpu.so
  not-started-by-a-launcher:
    signs:
      - ["expected, but not set", environment variable]
      - ["KeyError: 'LOCAL_RANK'"]
      - ["KeyError: 'RANK'"]
      - ["KeyError: 'WORLD_SIZE'"]
    cause: The script expects torchrun's variables, but was started without torchrun.
    remedy: Name it as the job's script, or put torchrun before it in the command.
    source: PyTorch, distributed/rendezvous.py
  no-process-group:
    signs:
      - [Default process group has not been initialized]
    cause: The script used torch.distributed before init_process_group, or after destroy_process_group.
    remedy: Call init_process_group first, on every rank.
    source: PyTorch, distributed/distributed_c10d.py
  local-rank-argument:
    signs:
      - ["unrecognized arguments:", '--local[-_]rank']
      - ["arguments are required:", '--local[-_]rank']
    cause: The script and the launcher disagree about the argument --local-rank.
    remedy: "Read the variable LOCAL_RANK instead. A script that needs the argument takes `launcher: torch-launch`, and must accept it with a hyphen."
    source: CPython, argparse; PyTorch, distributed/launch.py
  horovod-tasks-cannot-connect:
    signs:
      - [Timed out waiting for tasks to start]
    cause: Horovod's tasks were started over SSH, but could not connect back to the launcher.
    remedy: Allow all TCP ports between the hosts, and name the interface with --network-interface.
    source: Horovod, runner/common/service/driver_service.py
  launcher-not-installed:
    signs:
      - ["launcher '", "launcher '\\w+' not installed"]
    cause: DeepSpeed starts its other nodes with a program, normally pdsh, that this image lacks.
    remedy: Install pdsh and an SSH server in the image.
    source: DeepSpeed's launcher
  too-few-mpi-slots:
    signs:
      - [There are not enough slots available]
    cause: mpirun was asked for more ranks than its hostfile has slots.
    remedy: Give each host `slots=N` in the hostfile, or lower -np.
    source: Open MPI, help-prte-rmaps-base.txt
  ssh-between-nodes:
    signs:
      - [Host key verification failed]
      - [Permission denied (publickey]
    cause: One machine could not log in to another over SSH without a prompt.
    remedy: Put the host's key in known_hosts and the client's in authorized_keys. Mount keys at run time; never build them into an image.
    source: OpenSSH, ssh
  rendezvous-closed:
    level: symptom
    signs:
      - [RendezvousClosedError, 'api\.RendezvousClosedError|"RendezvousClosedError']
    cause: A node came to a rendezvous that had ended. It restarted by itself while the others gave up, or an earlier run had the same --rdzv-id.
    remedy: Restart all nodes together, as trainup's restarts does, and give each run its own --rdzv-id.
    source: https://github.com/pytorch/pytorch/issues/82160
  horovod-no-common-interface:
    signs:
      - ["NoValidAddressesFound: "]
    cause: Horovod found no interface on which its hosts reach each other. It wants one of the same name on all of them.
    remedy: Name the interface with --network-interface, and let the hosts reach each other on every port.
    source: https://github.com/horovod/horovod/issues/1969
  horovod-ranks-stall:
    level: symptom
    # A rank that only validates for a minute gives the same warning.
    needs_failure: true
    signs:
      - [by subset of ranks and are waiting for remainder of ranks]
    cause: Some ranks wait in a collective that the others have not entered.
    remedy: Look at the ranks that are missing. Give all ranks the same number of steps, and call no collective on rank 0 alone.
    source: https://github.com/horovod/horovod/issues/1890
