from kernelproof.catalog.cache_write.spec import ReshapePagedCache

SPECS = (ReshapePagedCache(),)
