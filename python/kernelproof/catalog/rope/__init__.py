from kernelproof.catalog.rope.spec import RotaryEmbedding

SPECS = (RotaryEmbedding(),)
