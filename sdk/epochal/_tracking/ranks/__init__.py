"""The processes of one launch, such as `torchrun`'s, acting as one run.

They talk over sockets of their own, with rank 0 in the middle. Torch's collectives would need a process group, would
wait for the GPU under NCCL, and cannot tell a rank that has left from one that is slow.
"""
