"""What a launcher notes of a run beside its log: the files that it uses, its metrics, its progress and its GPUs."""
