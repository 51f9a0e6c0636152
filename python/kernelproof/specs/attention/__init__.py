from kernelproof.specs.attention.spec import Attention, PagedAttention

SPECS = (Attention(), PagedAttention())
