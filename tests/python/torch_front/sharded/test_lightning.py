"""The manual's recipe for Lightning trains, saves and resumes, and Lightning's defaults are refused."""

import os
from importlib.util import find_spec
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from support.manual import BLOCKS
from torch.utils.data import DataLoader, TensorDataset
from torch_front.sharded.cluster import on_ranks
from torch_front.sharded.models import assert_equal

pytestmark = pytest.mark.skipif(find_spec("lightning") is None, reason="needs Lightning")


def weights(trainer):
    return [trainer.lightning_module.table.full_weight(), trainer.lightning_module.head.weight.detach()]


@on_ranks(2)
def test_the_recipe_resumes_with_the_same_bits_and_the_defaults_are_refused(tmp_path):
    recipe = {"__name__": "recipe"}
    exec(next(block.text for block in BLOCKS if block.subject == "lightning_recipe.py"), recipe)
    batches = DataLoader(TensorDataset(torch.randint(1000, (16, 3)), torch.rand(16).round()), batch_size=4)
    options = {"accelerator": "cpu", "devices": 2, "default_root_dir": tmp_path, "logger": False}
    options |= {"enable_progress_bar": False, "enable_model_summary": False}

    def fit(seed, epochs, resume_from=None):
        torch.manual_seed(seed)
        return recipe["fit"](batches, epochs, resume_from, **options)

    # These tell Lightning that the ranks are running already. It finds their group, and so opens no port.
    with mock.patch.dict(os.environ, LOCAL_RANK=str(dist.get_rank()), MASTER_ADDR="127.0.0.1", MASTER_PORT="0"):
        first = fit(seed=1, epochs=1)
        resumed = fit(seed=2, epochs=3, resume_from=first.checkpoint_callback.best_model_path)
        assert resumed.global_step == 6
        assert_equal(weights(resumed), weights(fit(seed=1, epochs=3)))
        assert not any(map(torch.equal, weights(resumed), weights(first)))

        lightning, model = recipe["lightning"], recipe["ClickModel"]
        del model.configure_gradient_clipping
        options |= {"strategy": "ddp", "max_epochs": 1, "enable_checkpointing": False}
        trainer = lightning.Trainer(**options)
        trainer.fit(model(), batches)
        if trainer.is_global_zero:
            with pytest.raises(RuntimeError, match="save_sharded"):
                trainer.save_checkpoint(tmp_path / "lost.ckpt")
            assert not (tmp_path / "lost.ckpt").exists()
        with pytest.raises(RuntimeError, match="configure_gradient_clipping"):
            lightning.Trainer(gradient_clip_val=1.0, **options).fit(model(), batches)
