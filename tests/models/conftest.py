from verifier.conftest import cli  # noqa: F401
