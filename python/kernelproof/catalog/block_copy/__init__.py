from kernelproof.catalog.block_copy.spec import BlockCopy

SPECS = (BlockCopy(),)
