"""Large checkpoints beside `torch.distributed.checkpoint` (DCP), which writes to the same disk."""
