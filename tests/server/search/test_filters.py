import json

from tests.support.rest import Run, ok, refused

ODD = ["MAP@k", "Train Reward:", "acc_%", "huber[δ=1.3]", "../x", "<b>x</b>", "=1+1", "'; DROP TABLE runs; --", 'a"\\']


def test_every_operand_and_operator(add, find, start):
    first = add("a", {"loss": [3, 1, 2]}, config={"lr": 0.1, "opt": {"name": "adam"}}, tags=["base"], group="g")
    add("b", {"loss": [0.05]}, config={"lr": 1, "drop rate": 0.1, "µ": 1, "sizes": [1, "Infinity"]})
    start(name="c", config={"lr": None}, group="h")
    expected = {
        "config.lr < 1": "a", "config.lr <= 1": "ba", "config.lr > 0.1": "b", "config.lr >= 0.1": "ba",
        "config.lr == 1.0": "b", "config.lr != 1": "ca", "config.lr == None": "c", "0 < config.lr < 1": "a",
        "config.lr in [1, None]": "cb", "config.lr not in [1, None]": "a", "not config.lr < 1": "cb",
        'config["drop rate"] == 0.1': "b", "config.µ == 1": "b", "config.sizes == [1.0, inf]": "b",
        'config.opt.name == "adam"': "a", 'config["opt"]["name"] > "a"': "a", '"da" in config.opt.name': "a",
        '"x" not in config.opt.name': "a", '"Infinity" in config.lr': "", "config.absent != 1": "",
        'last("loss") == 2': "a", 'min("loss") == 1': "a", 'max("loss") < 3': "b", 'last("loss") != 2': "b",
        '"base" in tags': "a", '"bas" in tags': "", '"base" not in tags': "cb",
        'name >= "b"': "cb", '"%" in name': "", '"A" in name': "", 'status != "running"': "ba",
        'group != "g"': "c", "group == None": "b", "group != None": "ca", 'not group == "g"': "cb",
        '"g" not in group': "c", f'id == "{first.id}"': "a", f'owner == "{first.view()["owner"]}"': "cba",
        'created > "2020-01-01"': "cba", 'created < "2020-01-01T00:00+01:00"': "", "created > 0": "cba",
        'name == "a" or name == "b"\nand config.lr == 1': "ba", "  ": "cba",
    }  # fmt: skip
    assert {text: "".join(find(text)) for text in expected} == expected


def test_comparisons_are_typed(add, find):
    for name, value in {"int": 1, "bool": True, "text": "1", "list": [1], "nan": "NaN", "inf": "Infinity"}.items():
        add(name, config={"x": value})
    assert [find(f"config.x == {value}") for value in ("1", "True", '"1"', "[1]")] == [
        [name] for name in ("int", "bool", "text", "list")
    ]
    assert find("config.x > 0") == ["inf", "int"]
    assert find("config.x != 1") == ["inf", "list", "text", "bool"]


def test_large_integers_are_exact(add, find):
    seeds = [-(2**63) - 1, -(2**63), -(2**63) + 1, 2**53 - 1, 2**53, 2**53 + 1, 10**18 - 1, 1e18, 10**18 + 1]
    for seed in seeds:
        add(str(seed), config={"seed": seed})
    names = [str(seed) for seed in seeds]
    for index, seed in enumerate(seeds):
        assert find(f"config.seed == {int(seed)}") == [names[index]]
        assert find(f"config.seed > {int(seed)}", "config.seed", limit=3) == names[index + 1 :]


def test_nan_matches_no_comparison(add, find):
    add("nan", {"loss": ["NaN"]})
    add("diverged", {"loss": [0.01, "NaN"]})
    add("good", {"loss": [0.05]})
    add("missing")
    for comparison in ("< 0.1", "> 0", "!= 7", "<= inf", ">= -inf"):
        assert find(f'last("loss") {comparison}') == ["good"]
    assert find('min("loss") < 0.1') == ["good", "diverged"]


def test_odd_text_stays_text(add, find):
    for text in ODD:
        add(text, {text: [1]}, config={text: text}, tags=[text])
    for text in ODD:
        quoted = json.dumps(text)
        for condition in ("last({0}) == 1", "config[{0}] == {0}", "name == {0}", "{0} in tags", "{0} in name"):
            assert find(condition.format(quoted)) == [text]
        assert find(sort=f"max({quoted})")[0] == find(sort=f"config[{quoted}]")[0] == text


def test_filters_follow_edits_resumes_and_forks(api, start, find):
    run = start(name="a", config={"x": 1}, tags=["old"])
    run.save(1)
    run.finish()
    ok(api.patch(run.path, json={"tags": ["new"]}))
    run.reopen(config={"x": True})
    run.fork(name="fork", config={"x": 3})
    assert (find('"old" in tags'), find('"new" in tags')) == ([], ["fork", "a"])
    assert [find(f"config.x == {value}") for value in (1, True, 3)] == [[], ["a"], ["fork"]]


def test_a_wrong_filter_is_told_where_and_what_to_write(api):
    for text, position, advice in [
        ("config.lr = 1", 11, "=="),
        ('  name == "é" && x', 15, "`and`"),
        ('name == "é" and stauts == "x"', 17, "'status'"),
        ('status == "faild"', 11, "'failed'"),
        ("lr < 1", 1, "config.lr"),
        ('mx("a") > 1', 1, "'max'"),
        ("max(acc) > 1", 1, "in quotes"),
        ('max("a") > "1"', 12, "number"),
        ('max("a") == nan', 13, "NaN matches no"),
        ("name == base", 9, '"base"'),
        ('tags == "a"', 9, "in tags"),
        ("config.loss.lambda > 1", 12, 'config["key"]'),
        ('created > "today"', 11, "2026-03-01"),
        ("config.lr <", 12, "looks like"),
        ('name == "a', 9, "unterminated"),
        (r'name == "a\d"', 11, "backslash"),
        ("config.a<1or config.a>2", 11, "space"),
        ("config.a is None", 1, "=="),
        ('__import__("os") == 1', 1, "no function"),
    ]:
        refused(api.get("/runs", params={"filter": text}), 422, advice, field="filter", position=position)
    refused(api.get("/runs", params={"sort": "-tags"}), 422, "Sort by", field="sort", position=2)


def nested(levels, leaf, joints):
    text = leaf
    for level in range(levels):
        text = joints[level % len(joints)].format(leaf, text)
    return text


def test_the_limits_just_below_and_above(api, add, find):
    add("a", config={"x": 1}, group="g")

    def check(below, above, words):
        assert find(below, "config.x") == ["a"]
        refused(api.get("/runs", params={"filter": above}), 422, words, field="filter")

    check(*(f'name != "{"😀" * count}"' for count in (4086, 4087)), "4,096")
    check(*("(" * count + "config.x == 1" + ")" * count for count in (32, 33)), "32 levels")
    check(*("not " * count + "config.x == 1" for count in (32, 33)), "32 levels")
    for leaf in ("config.x != 2", "config.x != 9007199254740993", '"z" not in group'):
        for joints in (["{} and ({})", "{} or ({})"], ["{} or ({})", "{} and ({})"], ["not ({1})", "{} or ({})"]):
            check(nested(32, leaf, joints), nested(33, leaf, joints), "32 levels")
    for operand in ("name", "group", "config.x"):
        check(*(f"{operand} not in {['z'] * count}" for count in (500, 501)), "500 comparisons")
    check(*(f"config.x in {list(range(count))}" for count in (500, 501)), "500 comparisons")


def test_a_filter_that_is_both_deep_and_wide(add, find):
    add("a", config={"x": 1})
    text = "config.x!=2"
    for level in range(7):
        text = f"({text}){'and' if level % 2 else 'or'}({text})"
    assert find(nested(25, "config.x!=2", ["{} or ({})", "{} and ({})"]).replace("(config.x!=2)", f"({text})")) == ["a"]


def test_the_best_checkpoint_among_matching_runs(api, project):
    runs = {}
    for name, score in {"a": 0.5, "b": 0.7, "c": 0.9, "nan": "NaN"}.items():
        runs[name] = run = Run.start(api, project, name=name)
        run.save(1, {"acc": score})
        run.finish()

    def best(filter, suffix=""):
        params = {"metric": "acc", "mode": "max", "filter": filter}
        return api.get(f"/projects/{project}/checkpoints/best{suffix}", params=params)

    assert [ok(best(text))["run"] for text in ("", 'max("acc") < 0.8 or name < "c"')] == [runs["c"].id, runs["b"].id]
    assert best('name == "a"', "/files/model.bin").content == runs["a"].weights(1)
    refused(best('name == "z"'), 404, "No matching run")
    refused(best('name == "nan"'), 404, "NaN")
    refused(best("name = 1"), 422, position=6)
    ok(api.delete(runs["c"].path))
    assert ok(best(""))["run"] == runs["b"].id
