"""Lets a script that was written for GPUs and NCCL run unchanged in a pretend job.

Each module replaces a part of PyTorch. Nothing is undone: a rank has a process of its own.
"""
