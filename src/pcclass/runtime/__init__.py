"""What every job needs of the machine: threads, devices, files, progress and limits."""
