from ascend.workplace import workplace  # noqa: F401
