import pytest
import torch
from safetensors.torch import load_file
from torch import nn

import epochal

# Compiling imports parts of torch that warn about each other.
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:torch")


def network(seed):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(0.5), nn.Linear(8, 1))


def assert_same(first, second):
    torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    "schedule",
    [
        lambda optimizer: torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=10),
        lambda optimizer: torch.optim.lr_scheduler.MultiStepLR(optimizer, [2, 4]),
        lambda optimizer: torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 0.5**step),
    ],
)
def test_resumed_training_is_bit_identical(start, schedule):
    def build(seed):
        model = network(seed)
        optimizer = torch.optim.AdamW(model.parameters())
        scaler = torch.amp.GradScaler("cpu", growth_interval=2)
        shuffler = torch.Generator().manual_seed(seed)
        scheduler = schedule(optimizer)
        return {"model": model, "optimizer": optimizer, "scheduler": scheduler, "scaler": scaler, "shuffler": shuffler}

    def train(model, optimizer, scheduler, scaler, shuffler):
        for _ in range(3):
            optimizer.zero_grad()
            scaler.scale(model(torch.randn(6, 4, generator=shuffler)).square().mean()).backward()
            scaler.step(optimizer)
            scaler.update()
            scheduler.step()

    undisturbed, resumed = build(0), build(1)
    with start() as run:
        train(**undisturbed)
        run.save(undisturbed, 3)
        train(**undisturbed)
    with start() as run:
        run.restore(resumed)
        train(**resumed)
    assert_same(resumed["model"], undisturbed["model"])
    assert resumed["scaler"].state_dict() == undisturbed["scaler"].state_dict()


def test_tied_bf16_weights_load_with_plain_safetensors_from_a_weights_only_download(round_trip, tmp_path):
    def tied(seed):
        torch.manual_seed(seed)
        model = nn.Sequential(nn.Embedding(5, 3), nn.Linear(3, 5)).bfloat16()
        model[1].weight = model[0].weight
        return model

    saved, restored, plain = tied(0), tied(1), tied(2)
    optimizer = torch.optim.Adam(saved.parameters())
    saved(torch.tensor([1])).sum().backward()
    optimizer.step()
    checkpoint = round_trip({"model": saved, "optimizer": optimizer}, {"model": restored})
    assert [path.name for path in checkpoint.download(tmp_path / "out", weights=True).iterdir()] == [
        "model.safetensors"
    ]
    plain.load_state_dict(load_file(tmp_path / "out/model.safetensors"))
    assert_same(saved, restored)
    assert_same(saved, plain)
    assert restored[1].weight is restored[0].weight


def test_tensors_of_any_layout_are_filled_in_place(round_trip):
    grid = torch.arange(12.0).reshape(3, 4)
    saved = [grid.T, grid[::2], grid[0].expand(2, 4), torch.empty(0, 3), torch.tensor(True), grid.to(torch.int8)]
    saved += [grid.clone().requires_grad_(), (grid * 1j).conj(), grid.double() * 1j, grid.half()]
    targets = [torch.zeros(tensor.shape, dtype=tensor.dtype, requires_grad=tensor.requires_grad) for tensor in saved]
    loaded = {"nest": {"all": list(targets)}, "sparse": None}
    round_trip({"nest": {"all": saved}, "sparse": grid.to_sparse()}, loaded)
    torch.testing.assert_close(targets, saved, rtol=0, atol=0)
    assert torch.equal(loaded["sparse"].to_dense(), grid)


@pytest.fixture
def one_rank(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.distributed.init_process_group("gloo", init_method=f"file://{tmp_path}/group", rank=0, world_size=1)
    yield
    torch.distributed.destroy_process_group()


@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: torch.compile(model, backend="eager"),
        nn.parallel.DistributedDataParallel,
        lambda model: torch.compile(nn.parallel.DistributedDataParallel(model), backend="eager"),
    ],
)
def test_wrappers_leave_no_trace_in_the_names(round_trip, one_rank, tmp_path, wrap):
    saved, restored, plain = network(0), network(1), network(2)
    checkpoint = round_trip({"model": wrap(saved)}, {"model": wrap(restored)})
    plain.load_state_dict(load_file(checkpoint.download(tmp_path / "out") / "model.safetensors"))
    assert_same(saved, restored)
    assert_same(saved, plain)


def test_a_fused_optimizer_of_a_channels_last_model_resumes_exactly(round_trip):
    def build():
        model = nn.Conv2d(3, 4, 3).to(memory_format=torch.channels_last)
        return {"model": model, "optimizer": torch.optim.Adam(model.parameters(), fused=True)}

    def step(model, optimizer):
        optimizer.zero_grad()
        model(torch.arange(75.0).view(1, 3, 5, 5)).square().sum().backward()
        optimizer.step()

    saved, restored = build(), build()
    step(**saved)
    round_trip(saved, restored)
    step(**saved)
    step(**restored)
    assert_same(saved["model"], restored["model"])


def test_trainable_holds_only_what_needs_gradients(round_trip, tmp_path):
    saved, restored = network(0), network(1)
    for model in (saved, restored):
        model[:3].requires_grad_(False)
    checkpoint = round_trip({"model": epochal.trainable(saved)}, {"model": epochal.trainable(restored)})
    assert load_file(checkpoint.download(tmp_path / "out") / "model.safetensors").keys() == {"3.weight", "3.bias"}
    assert_same(saved[3], restored[3])
    assert_same(network(1)[0], restored[0])
    with pytest.raises(epochal.CheckpointError, match=r"no parameter 0\.weight"):
        checkpoint.load({"model": epochal.trainable(network(0))})


def test_a_model_without_data_is_refused_by_name(start):
    with start() as run, pytest.raises(epochal.CheckpointError, match=r"model\.weight is a tensor \(meta\)"):
        run.save({"model": nn.Linear(1, 1, device="meta")}, 1)


def test_logging_tensors(start, curve):
    loss = torch.ones(1, requires_grad=True) * 2
    with start() as run:
        run.log({"loss": loss, "half": torch.tensor(0.5).bfloat16(), "many": torch.ones(2)}, torch.tensor(3))
        loss += 1
    assert (curve("loss"), curve("half")) == ([(3, 2)], [(3, 0.5)])


def test_a_misfit_in_any_part_changes_no_part(round_trip):
    first, second = network(1), nn.Linear(4, 3)
    with pytest.raises(epochal.CheckpointError, match=r"head\.weight has the shape \(3, 4\).*\(2, 4\)"):
        round_trip({"model": network(0), "head": nn.Linear(4, 2)}, {"model": first, "head": second})
    assert_same(first, network(1))


def test_modules_that_load_in_their_own_way_still_do(round_trip):
    class Growing(nn.Module):
        def __init__(self, size):
            super().__init__()
            self.register_buffer("seen", torch.rand(size))
            self.extra = torch.rand(size)

        def _load_from_state_dict(self, state, prefix, *rest):
            self.seen = torch.empty_like(state[f"{prefix}seen"])
            super()._load_from_state_dict(state, prefix, *rest)

        def get_extra_state(self):
            return self.extra

        def set_extra_state(self, state):
            self.extra = state

    def build(size):
        model = nn.Sequential(Growing(size), nn.Linear(2, 2), nn.LazyLinear(2))
        model[1].register_load_state_dict_pre_hook(lambda own, state, *_: state.update({"1.bias": own.bias}))
        return model

    saved, restored = build(5), build(1)
    saved[2](torch.ones(3))
    saved[1].bias.data, bias = saved[1].bias + 1, restored[1].bias.detach().clone()
    round_trip({"model": saved}, {"model": restored})
    saved[1].bias.data = bias
    assert_same(saved, restored)


def test_moments_follow_their_parameters_into_another_order_and_dtype(round_trip):
    saved, restored = network(0), network(1).double()
    old, new = torch.optim.Adam(saved.parameters()), torch.optim.Adam(list(restored.parameters())[::-1])
    saved(torch.rand(3, 4)).sum().backward()
    old.step()
    round_trip({"model": saved, "optimizer": old}, {"model": restored, "optimizer": new})
    for was, now in zip(saved.parameters(), restored.parameters(), strict=True):
        assert torch.equal(now, was.double()) and torch.equal(
            new.state[now]["exp_avg"], old.state[was]["exp_avg"].double()
        )


def test_a_misfit_that_load_hooks_refuse_changes_nothing(round_trip):
    def build(seed, outputs):
        torch.manual_seed(seed)
        hooked = nn.Sequential(nn.Linear(4, 4), nn.utils.parametrizations.weight_norm(nn.Linear(4, outputs)))
        hooked.register_buffer("seen", torch.rand(outputs))
        hooked[0].register_load_state_dict_pre_hook(lambda *_: None)
        return {"first": network(seed), "both": {"average": torch.rand(3), "model": hooked}}

    saved, restored, expected = build(0, 2), build(1, 3), build(1, 3)
    saved["both"]["model"].seen = torch.rand(3)
    with pytest.raises(epochal.CheckpointError, match=r"size mismatch for 1\.parametrizations\.weight"):
        round_trip(saved, restored)
    assert_same(restored["first"], expected["first"])
    assert_same(restored["both"]["model"], expected["both"]["model"])
    assert torch.equal(restored["both"]["average"], expected["both"]["average"])


def test_autograd_notices_a_tensor_that_was_loaded(round_trip):
    scale = torch.ones(3, requires_grad=True)
    loss = scale.square().sum()
    round_trip({"scale": torch.full((3,), 2.0)}, {"scale": scale})
    assert scale.requires_grad and scale.tolist() == [2, 2, 2]
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_groups_in_another_order_keep_their_rates(start):
    def build(order):
        model = nn.Linear(2, 2)
        groups = [{"params": [model.weight], "lr": 0.5}, {"params": [model.bias], "lr": 0.125}]
        return {"model": model, "optimizer": torch.optim.SGD(groups[::order])}

    with start() as run:
        run.restore(saved := build(1))
        run.save(saved, 1)
        run.restore(restored := build(-1))
    assert [group["lr"] for group in restored["optimizer"].param_groups] == [0.125, 0.5]
