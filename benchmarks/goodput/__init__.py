"""The same seeded faults against an Epochal job, and against `torchrun --max-restarts` with `torch.save`."""
