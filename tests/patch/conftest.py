import warnings

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("transformers")


@pytest.fixture(autouse=True)
def no_unexpected_fallback():
    """transformers' own code would agree with itself, so a test must ask for it."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # the models are tiny
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "kernelproof leaves")
        yield
    torch.set_num_threads(threads)
