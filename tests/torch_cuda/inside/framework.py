"""What torch programs count on. All of it is correct, so none of it may give a finding."""

import copy
import threading

import pytest
import torch
import torch.nn.functional as F
import triton
from torch.testing import assert_close
from triton_kernels import double, product_kernel


def network():
    torch.manual_seed(0)
    layers = torch.nn.Conv1d(4, 4, 3, padding=1, groups=4), torch.nn.BatchNorm1d(4)
    block = torch.nn.TransformerEncoderLayer(16, 2, 32, dropout=0, batch_first=True)
    return torch.nn.Sequential(*layers, block, torch.nn.RMSNorm(16), torch.nn.Linear(16, 3))


def losses(model, x, **options):
    optimiser, seen = torch.optim.AdamW(model.parameters(), 1e-2, eps=1e-3, **options), []
    for _ in range(3):
        loss = F.cross_entropy(model(x)[:, 0], torch.arange(len(x), device=x.device) % 3)
        optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimiser.step()
        seen.append(loss.item())
    return seen


@pytest.mark.parametrize("device", ["cuda", "cuda:1"])
@pytest.mark.parametrize("options", [{}, {"fused": True}], ids=str)
def test_training(device, options):
    model, x = network(), torch.randn(6, 4, 16)
    on_device = losses(copy.deepcopy(model).to(device), x.to(device), **options)
    assert on_device == pytest.approx(losses(model, x), rel=1e-4)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_autocast(dtype):
    model, x = network().cuda(), torch.randn(6, 4, 16, device="cuda")
    scaler, optimiser = torch.GradScaler(init_scale=8), torch.optim.SGD(model.parameters(), 0.1)
    with torch.autocast("cuda", dtype):
        out = model(x)
        shares = out.softmax(-1)
    assert (out.dtype, shares.dtype) == (dtype, torch.float32)
    assert_close(out.float(), model(x), atol=0.05, rtol=0.05)
    before = model[-1].weight.clone()
    scaler.scale(shares.square().sum()).backward()
    scaler.step(optimiser)
    scaler.update()
    assert not torch.equal(model[-1].weight, before)


def test_sixteen_bit_ops_round_once_and_keep_fp32_statistics():
    x = torch.randn(8, 64).bfloat16()
    assert torch.equal((x.cuda() + 0.123).cpu(), (x.float() + 0.123).bfloat16())
    _, mean, _ = torch.native_layer_norm(x.cuda(), [64], None, None, 1e-5)
    assert_close(mean.cpu(), x.float().mean(-1, keepdim=True))


def test_attention_with_a_back_end_of_the_gpus():
    q = torch.randn(1, 2, 8, 16).half()
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.FLASH_ATTENTION):
        out = F.scaled_dot_product_attention(*[q.cuda()] * 3, is_causal=True)
    expected = F.scaled_dot_product_attention(*[q.float()] * 3, is_causal=True)
    assert_close(out.cpu(), expected.half())


def test_copies_convert_and_cross_devices():
    x = torch.arange(24.0).view(2, 3, 4)
    moved = x.mT.cuda().to("cuda:1", torch.half)[:, ::2].to("cuda:0", torch.int64)
    assert torch.equal(moved.cpu(), x.mT[:, ::2].long())
    assert torch.equal(torch.empty(4, 3).T.copy_(x.cuda()[0, 0]), x[0, 0].expand(3, 4))


def test_a_copy_that_does_not_block_lands_when_it_is_waited_for():
    pinned = torch.zeros(4).pin_memory()
    pinned.copy_(torch.ones(4, device="cuda"), non_blocking=True)
    torch.cuda.synchronize()
    assert pinned.tolist() == [1] * 4


def test_errors_come_at_the_call_as_they_do_on_a_gpu():
    x = torch.ones(2, 3, device="cuda")
    for mistake, words in [
        (lambda: x @ x, "cannot be multiplied"),
        (lambda: x.half() @ x.T, "dtype"),
        (lambda: x + x.cpu(), "same device"),
        (lambda: x + x.to("cuda:1"), "same device"),
        (lambda: torch.empty(1 << 40, device="cuda"), "out of memory"),
    ]:
        with pytest.raises(RuntimeError, match=words):
            mistake()
    assert x.sum().item() == 6


def test_random_numbers_follow_the_generator():
    def draw():
        return torch.rand(8, device="cuda").tolist(), F.dropout(torch.ones(64).cuda()).tolist()

    torch.manual_seed(3)
    on_the_host, state = torch.get_rng_state(), torch.cuda.get_rng_state()
    first, second = draw(), draw()
    torch.cuda.set_rng_state(state)
    assert draw() == first != second
    assert torch.equal(torch.get_rng_state(), on_the_host)


def test_sizes_that_depend_on_values():
    x = torch.tensor([3, 0, 3, 1], device="cuda")
    assert x[x > 0].tolist() == [3, 3, 1]
    assert torch.nonzero(x, out=x.new_empty(0)).flatten().tolist() == [0, 2, 3]
    assert x.unique().tolist() == [0, 1, 3]
    assert (6 // (x + 1)).repeat_interleave(x).tolist() == [1] * 6 + [3]


def test_unwritten_values_may_be_copied_and_masked():
    cache = torch.empty(4, 8, device="cuda")
    cache[torch.tensor([1, 3], device="cuda")] = 2.0
    kept = torch.tensor([False, True, False, True], device="cuda")
    moved = torch.cat([cache.T.contiguous().T.half(), cache.half()])[:4]
    assert torch.where(kept[:, None], moved, 0).sum().item() == 32
    assert cache.cumsum(1)[kept].max().item() == 16
    assert torch.empty(2, 2, device="cuda").addmm_(cache[1::2], cache[1::2].T, beta=0).max() == 32


def test_streams_that_wait_or_keep_apart():
    x, side = torch.ones(64, 2, device="cuda"), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        x[:, 0] += double(torch.ones(64, device="cuda"), torch.empty(64, device="cuda"))
    x[:, 1] *= 5
    torch.cuda.current_stream().wait_stream(side)
    assert x.sum(0).tolist() == [192, 320]


def test_a_graph_holds_kernels_and_torchs_own_ops():
    x, graph = torch.zeros(100, device="cuda"), torch.cuda.CUDAGraph()
    double(x, x)
    with torch.cuda.graph(graph):
        total = double(x + 1, torch.empty_like(x)).sum()
        noise = torch.rand(4, device="cuda")
    drawn = []
    for value in (1, 2):
        x.fill_(value)
        graph.replay()
        assert total.item() == 200 * (value + 1)
        drawn.append(noise.tolist())
    assert drawn[0] != drawn[1]


def test_a_graph_of_the_backward_pass():
    model, x = network().cuda().eval(), torch.randn(6, 4, 16, device="cuda", requires_grad=True)
    graphed = torch.cuda.make_graphed_callables(
        copy.deepcopy(model), (torch.randn_like(x).requires_grad_(),)
    )
    for scale in (1, 2):
        found, expected = (
            torch.autograd.grad(it(x * scale).square().sum(), x) for it in (graphed, model)
        )
        assert_close(found, expected)


def test_threads_share_the_device():
    totals = {}

    def work(number):
        with torch.cuda.stream(torch.cuda.Stream()):
            x = torch.full((8,), float(number), device="cuda", requires_grad=True)
            for _ in range(50):
                (x * x).sum().backward()
                totals[number] = x.grad.sum().item()

    threads = [threading.Thread(target=work, args=(number,)) for number in range(4)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert totals == {number: 800 * number for number in range(4)}


def test_memory_is_counted():
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    torch.zeros(20 << 30, dtype=torch.uint8, device="cuda")
    assert torch.cuda.memory_allocated() == before
    assert torch.cuda.max_memory_allocated() == before + (20 << 30)


def test_the_autotuner_and_do_bench():
    a = torch.randn(64, 64, device="cuda", dtype=torch.half)
    out = torch.empty(64, 64, device="cuda")

    def launch():
        product_kernel[lambda meta: (64 // meta["TILE"],) * 2](a, a, out, 64)

    assert triton.testing.do_bench(launch) == 1000
    assert triton.testing.do_bench(launch, quantiles=[0.5, 0.2]) == [1000, 1000]
    assert_close(out, a.float() @ a.float(), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_compile(mode):
    def block(x, weight):
        return F.silu(F.layer_norm(x, [60]) @ weight).softmax(-1).square().sum()

    compiled = torch.compile(block, mode=mode)
    for _ in range(3):
        given = [torch.randn(n, 60, device="cuda", requires_grad=True) for n in (9, 60)]
        gradients = [it.clone() for it in torch.autograd.grad(compiled(*given), given)]
        assert_close(
            gradients, list(torch.autograd.grad(block(*given), given)), atol=1e-4, rtol=1e-3
        )


def test_a_graph_break_leaves_torchs_own_ops_alone():
    @torch.compile(backend="eager")
    def branchy(x):
        return x * 2 if x.sum().item() > 0 else x.nonzero()

    assert branchy(torch.ones(2, device="cuda")).tolist() == [2, 2]


@pytest.mark.parametrize("kind", [torch.nn.LSTM, torch.nn.GRU])
def test_recurrent_layers(kind):
    layer, x = kind(4, 5), torch.randn(3, 2, 4)
    twin = copy.deepcopy(layer).cuda()
    for model, given in ((layer, x), (twin, x.cuda())):
        model(given)[0].square().sum().backward()
    assert_close(
        [it.grad.cpu() for it in twin.parameters()], [it.grad for it in layer.parameters()]
    )


def test_what_only_cuda_allows():
    counts = torch.tensor([2, 0, 1], device="cuda")
    assert torch.where(counts > 0, 4 // counts, 0).tolist() == [2, 0, 4]
    assert torch.histc(counts, 3, 0, 2).tolist() == [1, 1, 1]
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        repeated = counts.repeat_interleave(counts, output_size=3)
    graph.replay()
    assert repeated.tolist() == [2, 2, 1]


def test_overlapping_arguments_are_refused_as_on_a_gpu():
    x = torch.arange(6.0, device="cuda")
    with pytest.raises(RuntimeError, match="refer to a single memory location"):
        x[1:] = x[:-1]
    assert x[:3].add_(x[3:]).add_(x[:3]).tolist() == [6, 10, 14]


def test_saving_the_written_part_of_a_tensor(tmp_path):
    torch.save(torch.empty(8, device="cuda")[:4].fill_(1), tmp_path / "saved")
    assert torch.load(tmp_path / "saved").tolist() == [1] * 4


def test_two_streams_may_add_atomically():
    total, index = torch.zeros(1, device="cuda"), torch.zeros(1, dtype=torch.long, device="cuda")
    torch.cuda.synchronize()
    for _ in range(2):
        with torch.cuda.stream(torch.cuda.Stream()):
            total.index_add_(0, index, torch.ones(1, device="cuda"))
    torch.cuda.synchronize()
    assert total.item() == 2
