from kernelproof.specs.cache.block_copy import BlockCopy
from kernelproof.specs.cache.reshape import ReshapePagedCache

SPECS = (ReshapePagedCache(), BlockCopy())
