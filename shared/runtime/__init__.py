"""The machine that work runs on: devices, memory, threads and distributed processes."""
