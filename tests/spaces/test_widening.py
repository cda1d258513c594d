import torch

from ppo.engines.recording import Recording
from ppo.spaces.widening import as_floats


def pictures(value):
    return torch.full((64, 4, 84, 84), value, dtype=torch.uint8)


def test_values_and_layout_are_those_of_a_plain_conversion():
    noise = torch.randint(256, (64, 4, 84, 84), dtype=torch.uint8)
    for source in noise, noise.contiguous(memory_format=torch.channels_last), noise[:, 1:]:
        result = as_floats(source)
        assert result.equal(source.float())
        assert result.stride() == source.float().stride()
        assert result.data_ptr() % 64 == 0


def test_memory_is_used_again_once_it_is_free():
    address = as_floats(pictures(1)).data_ptr()
    other = torch.empty(pictures(1).shape)  # it would take the place of a block that was freed
    assert as_floats(pictures(2)).data_ptr() == address != other.data_ptr()


def test_a_view_or_a_pending_gradient_keeps_its_values():
    weight = torch.ones((), requires_grad=True)
    loss = (as_floats(pictures(3)) * weight).mean()
    corner = as_floats(pictures(5))[0, 0, 0, :2].numpy()
    as_floats(pictures(7))
    assert torch.autograd.grad(loss, weight)[0].round() == 3
    assert corner.tolist() == [5, 5]


def test_a_recording_sees_an_ordinary_conversion():
    source, recording = pictures(1), Recording()
    recording.record(lambda: [as_floats(source)])
    graph, inputs = recording.as_graph()
    source.fill_(9)
    assert graph(*inputs)[0].unique().tolist() == [9]
