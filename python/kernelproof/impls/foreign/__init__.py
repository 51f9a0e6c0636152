"""Someone else's kernels that Python can call: a file, a folder of modules, or a library."""
