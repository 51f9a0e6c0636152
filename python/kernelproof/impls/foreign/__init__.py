"""Someone else's kernels: functions that Python can call, a program, or a code object."""
