"""The delta rule in fp32, token by token or in chunks, in the ways that its specs name."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from kernelproof.catalog.delta_rule.reference import CHUNK, LONGEST_CHUNK, l2_normalised
from kernelproof.numerics.formats import Array
from kernelproof.specs import sequences
from kernelproof.specs.faults import fp32, nearest, truncated

_CHUNKED = (
    *("in chunks", "rounds its factors", "factors the decay", "forgets between chunks"),
    *("holds its factors in fp16", "sums infinite logs", "clamps a 16-bit beta"),
    *("a 16-bit state between chunks", "spreads what is not finite"),
    *("an fp16 state between chunks", "flushes a subnormal state", "in long chunks"),
)
_ROUNDING = ("rounds its factors", "in long chunks", "spreads what is not finite")
# They go token by token if a result is not finite.
_REDOING = ("in chunks", "rounds its factors", "in long chunks")
_LEAST_LOG = -110  # below it, every decay is 0 in fp32


@dataclass(frozen=True)
class Rule:
    way: str

    def _by_token(
        self, q: Array, k: Array, v: Array, g: Array, beta: Array, s: Array, dtype: Any
    ) -> Any:
        """Arrays are [heads, tokens, size]. It gives the outputs, and each token's state."""
        out, states = np.zeros(v.shape, np.float32), []
        for t in range(q.shape[1]):
            at, before = slice(t, t + 1), s
            s = s * np.exp(g[:, at])
            recalled = k[:, at] @ (before if self.way == "recalls before the decay" else s)
            change = beta[:, at] * (v[:, at] - recalled * (self.way != "forgets nothing"))
            before, s = s, s + k[:, at].swapaxes(1, 2) * change
            s = nearest(s, dtype) if self.way == "a 16-bit state" else s
            out[:, at] = q[:, at] @ (before if self.way == "reads before it writes" else s)
            states.append(s)
        return out, states

    def _by_chunk(
        self, q: Array, k: Array, v: Array, g: Array, beta: Array, s: Array, dtype: Any
    ) -> Any:
        def rnd(x: Array) -> Array:
            if self.way == "holds its factors in fp16" and dtype != np.float32:
                return nearest(x, np.float16)
            return nearest(x, dtype) if self.way in _ROUNDING else fp32(x)

        out, q, k = np.zeros(v.shape, np.float32), rnd(q), rnd(k)
        g = g if self.way == "sums infinite logs" else np.maximum(g, _LEAST_LOG)
        if self.way == "clamps a 16-bit beta" and dtype != np.float32:
            beta = np.minimum(beta, 1)
        chunk = LONGEST_CHUNK if self.way == "in long chunks" else CHUNK
        for first in range(0, q.shape[1], chunk):
            at = slice(first, first + chunk)
            logs, keys = np.cumsum(g[:, at], 1), k[:, at]
            decays = np.exp(np.where(np.tri(logs.shape[1]), logs - logs.swapaxes(1, 2), -np.inf))
            if self.way == "factors the decay":
                decays = np.tril(np.exp(logs) * np.exp(-logs.swapaxes(1, 2)))
            s = s * (first == 0 or self.way != "forgets between chunks")
            system = np.tril(beta[:, at] * (keys @ keys.swapaxes(1, 2)) * decays, -1)
            inverse = np.broadcast_to(np.eye(logs.shape[1], dtype=np.float32), system.shape).copy()
            for row in range(1, logs.shape[1]):
                inverse[:, row : row + 1] -= system[:, row : row + 1, :row] @ inverse[:, :row]
            written = rnd(rnd(inverse) @ rnd(beta[:, at] * v[:, at]))
            recalling = rnd(rnd(inverse) @ rnd(beta[:, at] * np.exp(logs) * keys))
            change = written - recalling @ rnd(s)
            within = rnd((q[:, at] @ keys.swapaxes(1, 2)) * decays)
            since_start, until_end = np.exp(logs), np.exp(logs[:, -1:] - logs)
            if self.way == "in long chunks":  # it also puts the decays on the other factors
                read = rnd(since_start * q[:, at]) @ rnd(s)
                added = rnd(keys * until_end).swapaxes(1, 2) @ rnd(change)
            else:
                read = since_start * (q[:, at] @ rnd(s))
                added = keys.swapaxes(1, 2) @ rnd(change * until_end)
            out[:, at], s = read + within @ rnd(change), since_start[:, -1:] * s + added
            s = nearest(s, dtype) if self.way == "a 16-bit state between chunks" else s
            if dtype == np.float16 and self.way == "an fp16 state between chunks":
                s = nearest(s, dtype)
            if dtype == np.float16 and self.way == "flushes a subnormal state":
                s = s * (np.abs(s) >= np.finfo(dtype).tiny)
        return out, [s]

    def recurrent(
        self,
        q: Array,
        k: Array,
        v: Array,
        g: Array,
        beta: Array,
        scale: float | None = None,
        initial_state: Array | None = None,
        inplace_final_state: bool = True,
        cu_seqlens: Array | None = None,
        ssm_state_indices: Array | None = None,
        num_accepted_tokens: Array | None = None,
        use_qk_l2norm_in_kernel: bool = False,
    ) -> tuple[Array, Array]:
        (batch, tokens, heads, size), key_size, way = v.shape, q.shape[-1], self.way
        runs = list(sequences.runs(cu_seqlens, batch, batch * tokens))
        final = np.zeros((len(runs), heads, key_size, size), np.float32)
        initial = final if initial_state is None else initial_state
        final = initial if inplace_final_state else final
        slots = np.arange(len(runs)) if ssm_state_indices is None else ssm_state_indices
        if (slots >= len(initial)).any():
            raise IndexError("a slot is out of range")
        of_head = np.arange(heads) // (heads // q.shape[2])
        of_head = np.arange(heads) % q.shape[2] if way == "takes key heads in turn" else of_head
        q, k = fp32(q[:, :, of_head]), fp32(k[:, :, of_head])
        if use_qk_l2norm_in_kernel:
            q, k = l2_normalised(q), l2_normalised(k)
            q = q * np.float32(key_size**0.5 if way == "normalises by the mean" else 1)
        if scale is None:
            scale = (size if way == "scales by the values' size" else key_size) ** -0.5
        parts = [q, k, fp32(v), fp32(g[..., None]), fp32(beta[..., None])]
        parts = [part.reshape(batch * tokens, *part.shape[2:]).swapaxes(0, 1) for part in parts]
        out = np.zeros((batch * tokens, heads, size), v.dtype)
        follow = self._by_chunk if way in _CHUNKED else self._by_token
        for n, run in enumerate(runs):
            own = np.atleast_1d(slots[n])
            slot = own[0 if num_accepted_tokens is None else num_accepted_tokens[n] - 1]
            if slot < 0 and way != "takes padding for the last slot":
                continue
            q, k, values, g, beta = (part[:, run] for part in parts)
            result, states = follow(q, k, values, g, beta, initial[slot], v.dtype)
            if way in _REDOING and not np.isfinite(result).all():
                result, states = self._by_token(q, k, values, g, beta, initial[slot], v.dtype)
            store = truncated if way == "truncates the result" else nearest
            out[run] = store(result.swapaxes(0, 1) * np.float32(scale), v.dtype)
            kept = states if slots.ndim == 2 else [initial[slot], *states][-1:]
            for place, state in zip(own, kept, strict=False):
                final[place] = state
        return out.reshape(v.shape), final

    def chunked(
        self,
        q: Array,
        k: Array,
        v: Array,
        g: Array,
        beta: Array,
        scale: float | None = None,
        initial_state: Array | None = None,
        output_final_state: bool = False,
        chunk_size: int = 64,
        cu_seqlens: Array | None = None,
        head_first: bool = False,
        use_qk_l2norm_in_kernel: bool = False,
    ) -> tuple[Array, Array | None]:
        options = scale, initial_state, False, cu_seqlens, None, None, use_qk_l2norm_in_kernel
        out, state = self.recurrent(q, k, v, g, beta, *options)
        return out, state if output_final_state else None
