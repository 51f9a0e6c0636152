"""Memory and arrays where a kernel runs: on the host, or through a vendor's runtime."""
