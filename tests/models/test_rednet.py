import math

import onnx
import pytest
import torch
from torch.profiler import ProfilerActivity, profile

from geoseg.models.architectures import rednet
from geoseg.models.architectures.rednet import PositionAttention

DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]


@pytest.fixture(params=["fused", "chunked"])
def attention(request, monkeypatch):
    if request.param == "chunked":
        monkeypatch.setattr(rednet, "attend_fused", rednet.attend_in_chunks)
    torch.manual_seed(0)
    module = PositionAttention(16)
    torch.nn.init.constant_(module.alpha, 0.7)
    return module


def the_papers_equation(module, maps):
    """E_j = alpha * sum_i s_ji D_i + A_j, where s_ji = exp(B_j . C_i) / sum_i exp(B_j . C_i)."""
    a, b, c, d = (x.flatten(2) for x in (maps, module.query(maps), module.key(maps), module.value(maps)))
    columns = []
    for j in range(a.shape[2]):
        affinity = (b[:, :, j, None] * c).sum(1).exp()
        s = affinity / affinity.sum(1, keepdim=True)
        columns.append(module.alpha * (s[:, None] * d).sum(2) + a[:, :, j])
    return torch.stack(columns, 2).reshape(maps.shape)


@pytest.mark.parametrize("device", DEVICES)
def test_values_and_gradients_follow_the_equation(attention, device):
    attention.to(device, torch.float64)
    maps = torch.randn(2, 16, 5, 7, dtype=torch.float64, device=device, requires_grad=True)
    slope = torch.randn_like(maps)

    def results(output):
        return output, *torch.autograd.grad((output * slope).sum(), [maps, *attention.parameters()])

    torch.testing.assert_close(results(attention(maps)), results(the_papers_equation(attention, maps)))


def test_attention_starts_as_the_identity():
    maps = torch.randn(1, 16, 4, 4)
    assert torch.equal(PositionAttention(16)(maps), maps)


def test_training_never_allocates_the_whole_matrix(attention):
    positions = 80 * 80
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        attention(torch.randn(1, 16, 80, 80)).sum().backward()
    assert 0 < max(event.self_cpu_memory_usage for event in profiler.events()) < 4 * positions**2 / 4


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_nor_does_it_on_cuda(attention):
    torch.cuda.reset_peak_memory_stats()
    attention.cuda()(torch.randn(1, 16, 128, 128, device="cuda")).sum().backward()
    assert torch.cuda.max_memory_allocated() < 4 * 128**4 / 4


def test_nor_does_the_onnx_graph():
    program = torch.onnx.export(PositionAttention(16).eval(), (torch.zeros(1, 16, 80, 80),), optimize=False)
    values = onnx.shape_inference.infer_shapes(program.model_proto).graph.value_info
    sizes = [math.prod(size.dim_value for size in value.type.tensor_type.shape.dim) for value in values]
    assert 80**2 * 100 < max(sizes) < 80**4 / 4
