"""Threads, memory, devices and progress."""
