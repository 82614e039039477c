"""Runs jobs on Kubernetes, as TrainJobs of Kubeflow Trainer or as PyTorchJobs of the Training Operator."""
