from kernelproof.catalog.attention.spec import Attention, PagedAttention

SPECS = (Attention(), PagedAttention())
