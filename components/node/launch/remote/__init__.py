"""Commands that another program starts on a node: the ranks of DeepSpeed, MPI or Horovod, and a user's shell."""
