import json

import processes
import pytest
import torch
import yaml
from helpers import BUNDLES, command, python, read_json, run_config, train_config

from monai_ssl_plugin import TwoStreamSampler, distributed

# Each rank writes down its last student and its own copy of the chosen teacher, memories included.
DUMP = "$torch.save([@teacher.state_dict(), @network.state_dict()], @options.output_dir / (os.getenv('RANK') + '.pt'))"
IMPORTS = ["$import monai_ssl_plugin", "$import os", "$import torch"]


def torchrun(*arguments):
    result = python(
        "-m",
        "torch.distributed.run",
        "--nproc_per_node=2",
        "--standalone",
        "--local-addr=127.0.0.1",
        *arguments,
        timeout=180,
    )
    return result


@pytest.mark.parametrize(
    ("bundle", "method"), [*((bundle, "paper") for bundle in BUNDLES), ("stsc", "auto"), ("pseudolabel", "auto")]
)
def test_two_ranks_train_in_step_and_evaluate_as_one(tmp_path, bundle, method):
    run, keys = tmp_path / "run", {"size": "tiny", "method": method, "epochs": 3, "steps_per_epoch": 5}
    original = yaml.safe_load(train_config(bundle).read_text("utf-8"))["run"][0]
    (tmp_path / "args.json").write_text(json.dumps({"imports": IMPORTS, "run": [original, DUMP]}))
    arguments = command(train_config(bundle), output_dir=run, amp="false", args_file=tmp_path / "args.json", **keys)
    result = torchrun(*arguments) if (bundle, method) == ("stsc", "auto") else processes.run(*arguments, ranks=2)
    assert result.returncode == 0, result.stderr[-3000:]
    assert result.stdout.count("Epoch 3/3") == 1
    torch.testing.assert_close(torch.load(run / "0.pt"), torch.load(run / "1.pt"), rtol=0, atol=0)
    run_config(run / "configs/evaluate.yaml", output_dir=tmp_path / "one", amp=False)
    assert read_json(tmp_path / "one/eval/metrics.json") == read_json(run / "eval/metrics.json")


def test_each_rank_gets_its_own_cases(monkeypatch):
    monkeypatch.setattr(distributed, "world_size", lambda: 2)
    seen = []
    for rank in range(2):
        monkeypatch.setattr(distributed, "rank", lambda rank=rank: rank)
        seen += [case for batch in TwoStreamSampler(range(8), range(8, 24), 2, 4) for case in batch]
    assert sorted(seen) == list(range(24))


@pytest.mark.parametrize("bundle", BUNDLES)
def test_spawned_workers_give_the_same_model(tmp_path, bundle):
    keys = {"size": "tiny", "epochs": 1, "steps_per_epoch": 3, "amp": "false", "device": "cpu"}
    spawn = {
        "num_workers": 1,
        "train#dataloader#multiprocessing_context": "spawn" if bundle == "focalmix" else "forkserver",
    }
    run_config(train_config(bundle), output_dir=tmp_path / "spawn", **keys, **spawn)
    run_config(train_config(bundle), output_dir=tmp_path / "plain", **keys)
    assert (tmp_path / "spawn/models/model.pt").read_bytes() == (tmp_path / "plain/models/model.pt").read_bytes()
