import pytest

from checkouts import FEW_OPS, copy_checkout

# The files that take longest lie in these. They start first, so that the workers end together.
LONGEST_FIRST = [
    "torch_cuda",
    "portability",
    "gpu",
    "run",
    "verifier",
    "sim",
    "kernels",
    "matching",
    "examples",
    "hip",
]


def pytest_collection_modifyitems(items):
    def turn(item):
        folder = item.path.parent.name
        return LONGEST_FIRST.index(folder) if folder in LONGEST_FIRST else len(LONGEST_FIRST)

    items.sort(key=turn)


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(FEW_OPS, id="sample"),
        pytest.param(None, id="whole", marks=pytest.mark.soak),
    ],
)
def checkout(request, tmp_path_factory):
    """A copy with a few ops, and in the soak with all."""
    folder = copy_checkout(tmp_path_factory.mktemp("checkout"), request.param)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CCACHE_BASEDIR", str(folder))  # so that ccache serves a later run's copy
        yield folder
