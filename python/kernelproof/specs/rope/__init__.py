from kernelproof.specs.rope.spec import RotaryEmbedding

SPECS = (RotaryEmbedding(),)
