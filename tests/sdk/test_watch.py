import copy
import pickle
import textwrap

import pytest
import torch
from torch import nn

import epochal
from epochal._histograms import binning
from tests.support.rest import ok

INPUT = torch.linspace(-1, 1, 32).reshape(8, 4)


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Dropout(0.1), nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 1))


def loss_of(model):
    return model(INPUT).square().mean()


def update(model, optimizer):
    optimizer.zero_grad()
    loss_of(model).backward()
    optimizer.step()


def sgd(model):
    return torch.optim.SGD(model.parameters(), 0.1)


@pytest.fixture
def read(client, run_id):
    return lambda name: client.run(run_id).histograms(name)


@pytest.fixture
def steps(read):
    return lambda name="gradients/0.weight": [one.step for one in read(name)]


@pytest.fixture
def layers(server, run_id):
    return lambda: {layer["name"]: layer for layer in ok(server.api.get(f"/runs/{run_id}/layers"))["items"]}


@pytest.fixture(params=["host", "device"])
def where(request, monkeypatch):
    """A device's way runs on the CPU here."""
    monkeypatch.setattr(binning, "is_on_host", lambda _: request.param == "host")
    return request.param


def test_it_reads_whole_unscaled_unclipped_gradients_and_changes_nothing(start, read, client, run_id, where):
    def train(run=None, **options):
        model, norms = network(), []
        model[3].weight = model[0].weight
        model[3].bias.requires_grad_(False)
        optimizer, scaler = torch.optim.Adam(model.parameters(), **options), torch.amp.GradScaler("cpu")
        if run:
            run.watch(model, every=2, name=str(options))
        for step in range(100, 106):
            for _ in range(3):
                scaler.scale(loss_of(model) * (1e38 if step == 102 else 1)).backward()
            norms.append(model[0].weight.grad.norm().item() / scaler.get_scale())
            if not options:
                scaler.unscale_(optimizer)
                nn.utils.clip_grad_norm_(model.parameters(), 1e-3)
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
            if run:
                run.log({str(options): 0}, step)
        twin = copy.deepcopy(pickle.loads(pickle.dumps(model)))
        update(twin, sgd(twin))
        return norms, [one.tolist() for one in model.parameters()], torch.rand(1).item()

    for options in ({}, {"fused": True}):
        with start() as run:
            norms, *results = train(run, **options)
        assert results == list(train(**options)[1:])
        found = read(f"gradients/{options}/0.weight")
        assert [one.step for one in found] == [100, 103, 105]  # The scaler skipped step 102.
        assert [one.norm for one in found] == pytest.approx([norms[0], norms[3], norms[5]], rel=1e-4)
        assert all(one.edges[0] <= one.min < one.max < one.edges[-1] < 100 for one in found)
        assert len(read(f"weights/{options}/3.bias")) == 1
    handle = client.run(run_id)
    assert not [name for name in handle.histogram_names() if "3.weight" in name]
    assert not [name for name in handle.summary if "weight" in name]


LOOPS = {
    "after the update": (lambda run, step, go: (go(), run.log({"loss": 0}, step + 1)), [1, 5, 9]),
    "before the update": (lambda run, step, go: (run.log({"loss": 0}, step), go()), [0, 4, 8]),
    "by tokens": (lambda run, step, go: (go(), run.log({"loss": 0}, 512 * (step + 1))), [512, 2560, 4608]),
    "now and then": (lambda run, step, go: (go(), step % 3 == 2 and run.log({"loss": 0}, step)), [0, 4, 8]),
    "by epoch": (lambda run, step, go: (go(), step % 5 == 4 and run.log({"loss": 0}, step // 5)), [0, 0, 1]),
    "without steps": (lambda run, step, go: (go(), run.log({"loss": 0})), [0, 4, 8]),
    "nothing": (lambda run, step, go: go(), [0, 4, 8]),
    "two axes": (
        lambda run, step, go: (step % 4 or run.log({"val": 0}, step // 4), go(), run.log({"loss": 0}, step + 50)),
        [50, 54, 58],
    ),
}


@pytest.mark.parametrize(
    "loop", [pytest.param(n, marks=[pytest.mark.exhaustive] * (i != 1)) for i, n in enumerate(LOOPS)]
)
def test_samples_take_the_steps_of_the_loss(start, steps, loop):
    model, (body, expected) = network(), LOOPS[loop]
    optimizer = sgd(model)
    with start() as run:
        run.watch(model, every=4)
        for step in range(10):
            body(run, step, lambda: update(model, optimizer))
            if step % 3 == 0:
                run.flush(0)
    assert steps() == steps("weights/5.bias") == expected


@pytest.mark.exhaustive
def test_samples_rewind_with_the_loss(start, steps):
    for last in (7, 5):
        model = network()
        optimizer = sgd(model)
        with start() as run:
            run.watch(model, every=1)
            restored = run.restore({"model": model})
            for step in range(restored.step + 1 if restored else 0, last):
                update(model, optimizer)
                if step == 3:
                    run.save({"model": model}, step)
                run.log({"loss": 0}, step)
        assert steps() == list(range(last))


@pytest.mark.exhaustive
def test_samples_count_on_with_a_loss_that_has_no_steps(start, steps, curve):
    for _ in range(2):
        model = network()
        with start() as run:
            run.restore({"model": model})
            run.watch(model, every=1)
            for _ in range(2):
                update(model, sgd(model))
                run.log({"loss": 0})
            run.save({"model": model}, 1000)
    assert steps() == [step for step, _ in curve("loss")] == [0, 1, 2, 3]


def test_the_first_nan_is_caught_at_its_step_before_clipping_spreads_it(start, steps, layers, client, run_id, where):
    model, poison = network(), [1.0]
    model[1].register_full_backward_hook(lambda _, gradients, __: (gradients[0] * poison[0],))
    optimizer = sgd(model)
    with start() as run:
        run.watch(model)
        for step in range(12):
            poison[0] = float("nan") if step == 7 else 1
            optimizer.zero_grad()
            loss_of(model).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1)
            optimizer.step()
            run.log({"loss": 0}, step)
    assert steps() == [0, 7]
    found = {name: (layer["verdict"], layer["nonfinite_step"]) for name, layer in layers().items() if layer["verdict"]}
    assert found == dict.fromkeys(["0.weight", "0.bias"], ("first_nonfinite", 7))
    assert "diverged" not in [event.kind for event in client.run(run_id).events()]


@pytest.mark.exhaustive
def test_a_nan_that_outlasts_a_scalers_backing_off_is_reported(start, layers, where):
    model, scaler = network(), torch.amp.GradScaler("cpu")
    optimizer = sgd(model)
    with start() as run:
        run.watch(model)
        for step in range(30):
            optimizer.zero_grad()
            scaler.scale(loss_of(model) * (float("nan") if step >= 5 else 1)).backward()
            scaler.step(optimizer)
            scaler.update()
            run.log({"loss": 0}, step)
    assert layers()["0.weight"]["nonfinite_step"] == 5


@pytest.mark.exhaustive
@pytest.mark.parametrize("answer", ["break", "continue"])
def test_a_nan_that_the_script_keeps_from_its_optimizer_is_reported(start, layers, where, answer):
    model = network()
    optimizer = sgd(model)
    with start() as run:
        run.watch(model)
        for step in range(9):
            optimizer.zero_grad()
            (loss_of(model) * (float("nan") if step == 5 else 1)).backward()
            if step != 5:
                optimizer.step()
                run.log({"loss": 0}, step)
            elif answer == "break":
                break
    assert layers()["0.weight"]["nonfinite_step"] == 5


@pytest.mark.exhaustive
def test_it_follows_closures_several_optimizers_and_updates_by_hand(start, steps, client, run_id):
    closed, split, by_hand, told, removed = (network() for _ in range(5))
    closing, halves = sgd(closed), [sgd(split[0]), sgd(split[3:])]
    with start() as run:
        for model in (closed, closed, split, by_hand):
            run.watch(model, every=2)
        run.watch(told, every=2, name="told", weights=False, step=lambda: 10 * step)
        run.watch(removed, name="removed").remove()
        for step in range(6):
            closing.step(lambda: (closing.zero_grad(), loss_of(closed).backward()))
            update(split, halves[0])
            halves[1].step()
            loss_of(by_hand).backward()
            with torch.no_grad():
                for one in by_hand.parameters():
                    one -= one.grad
                    one.grad.zero_()
            update(told, sgd(told))
            update(removed, sgd(removed))
            run.log({"loss": 0}, step)
            run.flush(0)
        for wrong in ({"model": [closed]}, {"model": closed, "every": 0}):
            with pytest.raises(epochal.UsageError):
                run.watch(**wrong)
    assert steps() == steps("gradients/model2/0.weight") == steps("gradients/model3/0.weight") == [0, 2, 4]
    assert steps("gradients/told/0.weight") == [0, 20, 40]
    assert not [name for name in client.run(run_id).histogram_names() if "removed" in name or "weights/told" in name]
    assert not closed[0].weight._post_accumulate_grad_hooks


@pytest.mark.exhaustive
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_compiled_model_and_step_keep_their_names_and_graphs(start, steps):
    model = torch.compile(network(), backend="aot_eager", fullgraph=True)
    optimizer, whole = sgd(model), torch.compile(update, backend="aot_eager")
    with start() as run:
        run.watch(model, every=2)
        for step in range(10):
            with torch.compiler.set_stance("fail_on_recompile" if step > 6 else "default"):
                (update if step < 4 else whole)(model, optimizer)
            run.log({"loss": 0}, step)
    assert steps() == [0, 2, 4, 6, 8]


@pytest.mark.exhaustive
@pytest.mark.parametrize("wrapper", ["ddp", "fsdp"])
def test_rank_0_samples_reduced_gradients_without_the_others(script, read, tmp_path, project, run_id, wrapper):
    (tmp_path / "rank.py").write_text(
        textwrap.dedent("""
        import sys, torch, epochal
        from torch.distributed.fsdp import fully_shard
        torch.distributed.init_process_group("gloo")
        model, rank = torch.nn.Sequential(torch.nn.Linear(4, 2), torch.nn.Identity()), torch.distributed.get_rank()
        if sys.argv[1] == "fsdp":
            mesh = torch.distributed.init_device_mesh("cpu", (2,))
            fully_shard(model[0], mesh=mesh), fully_shard(model, mesh=mesh)
        else:
            model = torch.nn.parallel.DistributedDataParallel(model)
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        with epochal.init(sys.argv[2], id=sys.argv[3]) as run:
            run.watch(model, every=2)
            for step in range(5):
                optimizer.zero_grad()
                model(torch.full((1, 4), 1.0 + 2 * rank)).sum().backward()
                torch.nn.utils.clip_grad_norm_(model.parameters(), 0.01)
                optimizer.step()
                run.log({"loss": 0}, step)
        torch.distributed.destroy_process_group()
        """)
    )
    launch = "os.execv(sys.executable, [sys.executable, '-m', 'torch.distributed.run', *sys.argv[1:]])"
    process = script(
        launch, "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2", "rank.py", wrapper, project, run_id
    )
    assert process.wait() == 0, process.output
    found = [(one.step, one.min, one.max, one.counts.sum(), one.is_shard) for one in read("gradients/0.weight")]
    assert found == [(step, 2, 2, *((4, True) if wrapper == "fsdp" else (8, False))) for step in (0, 2, 4)]
