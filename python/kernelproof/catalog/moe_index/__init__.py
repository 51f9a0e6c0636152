from kernelproof.catalog.moe_index.spec import MoeComputeIndex

SPECS = (MoeComputeIndex(),)
