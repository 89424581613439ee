"""The jobs, scheduler and report of `check_gpu.py`."""
