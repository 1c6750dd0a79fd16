"""Notices a run that makes no progress, and finds out where its processes are.

The processes on one host share a folder. Each that has a run open keeps a file of `progress` there, and all append
their stacks to one file. The watcher is a job's worker, or else a thread of rank 0.
"""
